// A user's file as a data URL that the server reads.

import { element } from "./dom.js";

// The server reads BMP too, but a JPEG of one is far smaller.
const SERVER_TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];
// Each request carries all of the conversation's images, so a few photos at their full size would
// pass the server's limit on a body.
const LONGEST_SIDE = 2048;

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

export async function readImage(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not an image that this browser can read.`);
  });
  try {
    const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
    if (scale === 1 && SERVER_TYPES.includes(file.type)) return { name: file.name, url: await dataUrl(file) };
    const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
    const canvas = element("canvas", { width, height });
    const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
    context.fillRect(0, 0, width, height);
    context.drawImage(bitmap, 0, 0, width, height);
    return { name: file.name, url: canvas.toDataURL("image/jpeg", 0.95) };
  } finally {
    bitmap.close();
  }
}
