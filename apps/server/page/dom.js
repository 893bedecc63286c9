// Strings reach the document only through these, as text nodes.

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Shows the text, or hides the node if there is none.
export function say(node, text) {
  node.textContent = text;
  node.hidden = !text;
}

// Replaces only the children that differ, so that a selection survives a growing reply.
export function updateChildren(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => {
    if (index >= present.length) parent.append(node);
    else if (!present[index].isEqualNode(node)) present[index].replaceWith(node);
  });
  present.slice(wanted.length).forEach((node) => node.remove());
}

export function copyButton(label, getText) {
  // Browsers give a clipboard only to localhost and HTTPS.
  const hidden = !navigator.clipboard;
  const button = element("button", { type: "button", className: "copy", ariaLabel: label, hidden }, "Copy");
  button.addEventListener("click", async () => {
    button.textContent = await navigator.clipboard.writeText(getText()).then(() => "Copied", () => "Not copied");
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  return button;
}
