"""Decoding and resizing against Pillow, and each family's tiles against its own processor."""

import io
import random
import struct
import zlib

import numpy as np
import pytest
import vision_models
from PIL import Image, ImageOps
from vision_models import picture


@pytest.fixture
def images(driver, tmp_path):
    """`images(action..., files=[bytes])` gives a list of arrays for each file."""

    def run(*action, files, status=0):
        paths = [tmp_path / f"{index}.image" for index in range(len(files))]
        for path, data in zip(paths, files, strict=True):
            path.write_bytes(data)
        result = driver("image_driver")(tmp_path / "out", *action, *paths, status=status)
        if status != 0:
            return result
        tiles = action[0] == "tiles"
        with (tmp_path / "out").open("rb") as out:
            return [
                [
                    np.fromfile(out, np.float32 if tiles else np.uint8, 3 * w * h).reshape(
                        (3, h, w) if tiles else (h, w, 3)
                    )
                    for w, h in np.array(line.split(), int).reshape(-1, 2)
                ]
                for line in result.stdout.splitlines()
            ]

    return run


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, depth, colour, rows, interlaced=0):
    header = png_chunk(
        b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    )
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + png_chunk(b"IEND", b"")


def bmp_with_alpha(image, header_bytes=108, gap=0):
    masks = (0xFF0000, 0xFF00, 0xFF, 0xFF000000)
    header = struct.pack("<IiiHHI20x4I", header_bytes, image.width, -image.height, 1, 32, 3, *masks)
    header = header.ljust(header_bytes + gap, b"\0")
    return b"BM" + struct.pack("<8xI", 14 + len(header)) + header + image.tobytes("raw", "BGRA")


def seen(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]


def test_every_kind_of_file_gives_pillows_picture(images):
    rgb = picture(37, 29)
    rgba = Image.merge("RGBA", [*rgb.split(), picture(37, 29, 1).split()[0]])
    inks = Image.merge("CMYK", rgba.split())
    frames = {"save_all": True, "append_images": [picture(37, 29, 2)]}
    pixels = np.asarray(rgb)
    passes = [
        (0, 0, 8, 8),
        (0, 4, 8, 8),
        (4, 0, 8, 4),
        (0, 2, 4, 4),
        (2, 0, 4, 2),
        (0, 1, 2, 2),
        (1, 0, 2, 1),
    ]
    files = {
        **{f"jpeg {n}": encoded(rgb, "JPEG", subsampling=n) for n in range(3)},
        "progressive": encoded(rgb, "JPEG", progressive=True),
        "grey jpeg": encoded(rgb.convert("L"), "JPEG"),
        "cmyk": encoded(inks, "JPEG"),
        **{
            f"png {mode}": encoded(rgba.convert(mode))
            for mode in ("RGB", "RGBA", "L", "LA", "1", "P")
        },
        "palette with a clear colour": encoded(rgb.quantize(13), transparency=3),
        "rgb with a clear colour": encoded(rgb, transparency=rgb.getpixel((0, 0))),
        "16 bits": png(37, 29, 16, 2, (pixels.astype(int) * 256 + 77).astype(">u2")),
        "interlaced": png(
            37, 29, 8, 2, [r for y, x, h, w in passes for r in pixels[y::h, x::w]], 1
        ),
        "animated png": encoded(rgb, **frames),
        "webp": encoded(rgb, "WEBP"),
        "webp with alpha": encoded(rgba, "WEBP"),
        "lossless webp": encoded(rgba, "WEBP", lossless=True),
        "animated webp": encoded(rgb, "WEBP", **frames),
        "gif": encoded(rgb, "GIF", interlace=False),
        "interlaced gif": encoded(rgb, "GIF", interlace=True),
        "gif with a clear colour": encoded(rgb.quantize(13), "GIF", transparency=3),
        "animated gif": encoded(rgb, "GIF", **frames),
        **{f"bmp {mode}": encoded(rgb.convert(mode), "BMP") for mode in ("RGB", "L", "1", "P")},
        "top-down bmp with alpha": bmp_with_alpha(rgba),
        "bmp as Photoshop writes it": bmp_with_alpha(rgba, header_bytes=56),
        "bmp with a gap before its pixels": bmp_with_alpha(rgba, header_bytes=124, gap=2),
        "bmp with an unused fourth byte": encoded(rgba, "BMP"),
    }
    for (name, data), [ours] in zip(
        files.items(), images("decode", files=files.values()), strict=True
    ):
        assert np.array_equal(ours, seen(data)), name

    # Pillow itself clips the first to white.
    grey = np.asarray(rgb.convert("L"))
    unfinished = files["jpeg 2"][:-2]
    [deep], [whole] = images(
        "decode", files=[encoded(Image.fromarray(grey * np.uint16(257))), unfinished]
    )
    assert np.array_equal(deep, np.dstack([grey] * 3))
    assert np.array_equal(whole, seen(files["jpeg 2"]))


def test_the_eight_orientations_come_upright(images):
    files = []
    for orientation in range(1, 9):
        for order in "<>":
            exif = Image.Exif()
            exif.endian, exif[0x0112] = order, orientation
            files += [encoded(picture(9, 6), kind, exif=exif) for kind in ("JPEG", "PNG", "WEBP")]
        plain = encoded(picture(9, 6))
        files.append(plain[:-12] + png_chunk(b"eXIf", exif.tobytes()[6:]) + plain[-12:])
    assert seen(files[-1]).shape == (9, 6, 3)
    for data, [ours] in zip(files, images("decode", files=files), strict=True):
        assert np.array_equal(ours, seen(data))


@pytest.mark.parametrize("kind", [Image.LANCZOS, Image.BILINEAR, Image.BICUBIC])
def test_resizing_gives_pillows_bytes(images, kind):
    draw = random.Random(kind)
    for size in [(draw.randint(1, 90), draw.randint(1, 90)) for _ in range(3)]:
        sizes = [(draw.randint(1, 200), draw.randint(1, 200)) for _ in range(12)]
        sizes += [size, (size[0], 7), (7, size[1]), (1, 1), (3, 700), (700, 3)]
        sources = [picture(*each) for each in sizes]
        results = images("resize", *size, int(kind), files=[encoded(each) for each in sources])
        for source, [ours] in zip(sources, results, strict=True):
            assert np.array_equal(ours, source.resize(size, kind)), (source.size, size)


PUBLISHED = {
    "llava": {"side": 336, "patch": 14},
    "original-llava": {"side": 336, "patch": 14},
    "smolvlm": {"side": 512, "patch": 32},
    "qwen2-vl": {"patch": 14, "most_pixels": 1003520},
    "minicpm-v": {"resolution": 448, "patch": 14},
}


@pytest.mark.parametrize("published", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("family", PUBLISHED)
def test_tiles_equal_the_processors(images, tmp_path, family, published):
    folder = tmp_path / "model"
    reference = vision_models.FAMILIES[family](folder, **(PUBLISHED[family] if published else {}))
    draw = random.Random(0)
    sizes = [(draw.randint(5, 150), draw.randint(5, 150)) for _ in range(25)] + [(64, 64), (12, 20)]
    if published:
        sizes = [(640, 480), (1080, 1920), (333, 1001), (31, 17)]
    sources = [picture(*size) for size in sizes]
    results = images("tiles", folder, files=[encoded(each, compress_level=0) for each in sources])
    for source, ours in zip(sources, results, strict=True):
        theirs = reference.tiles(source)
        assert [tile.shape for tile in ours] == [tile.shape for tile in theirs], source.size
        for one, other in zip(ours, theirs, strict=True):
            assert np.abs(one - other).max() < 1e-6, source.size


def test_bad_files_are_refused_by_cause(images):
    jpeg, progressive = (encoded(picture(64, 64), "JPEG", progressive=p) for p in (False, True))
    frame = jpeg.index(b"\xff\xc0") + 5
    webp, gif, bmp = (encoded(picture(64, 64), kind) for kind in ("WEBP", "GIF", "BMP"))
    scan = progressive[progressive.rindex(b"\xff\xda") : -2]
    cases = [
        (b"", "is empty"),
        (b"<html>", "is not a JPEG, PNG, WebP, GIF or BMP"),
        (encoded(picture(4, 4), "TIFF"), "is a TIFF file"),
        (gif[:6] + b"\xe8\xfd" * 2 + gif[10:], "65000 x 65000"),
        (gif[:-300], "ends early"),
        (gif[: 13 + 3 * 256] + b";", "cannot be read as GIF"),
        (bmp[:18] + struct.pack("<ii", 20000, -20000) + bmp[26:], "20000 x 20000"),
        (bmp[:18] + struct.pack("<ii", 16000, 16000) + bmp[26:], "ends early"),
        (bmp[:-20], "ends early"),
        (bmp[:10] + bytes(4) + bmp[14:], "start inside its header"),
        (bmp[:30] + b"\1" + bmp[31:], "is a compressed BMP"),
        (png(2**31 - 1, 2**31 - 1, 8, 2, []), "beyond the limit"),
        (png(20000, 20000, 8, 2, []), "20000 x 20000"),
        (png(16000, 16000, 8, 2, []), "cannot be read as PNG"),
        (jpeg[:frame] + b"\xfd\xe8" * 2 + jpeg[frame + 4 :], "65000 x 65000"),
        (jpeg[:-300], "cannot be read as JPEG"),
        (progressive[: -len(scan) - 2], "cannot be read as JPEG"),
        (progressive[:-2] + scan * 1000, "cannot be read as JPEG"),
        (encoded(picture(64, 64))[:-300], "ends early"),
        (webp[:-300], "ends early"),
    ]
    for data, cause in cases:
        message = images("decode", files=[data], status=1).stderr
        assert cause in message
        assert "0.image" in message


def test_damaged_files_never_crash(driver, tmp_path):
    draw = random.Random(0)
    exif = Image.Exif()
    exif[0x0112] = 6
    for kind in ("JPEG", "PNG", "WEBP", "GIF", "BMP"):
        whole = encoded(picture(12, 9), kind, exif=exif)
        for _ in range(25):
            data = bytearray(whole)
            for _ in range(draw.randint(1, 3)):
                data[draw.randrange(len(data))] = draw.randrange(256)
            (tmp_path / "in").write_bytes(data)
            result = driver("image_driver")(
                tmp_path / "out", "decode", tmp_path / "in", status=None
            )
            assert result.returncode == 0 or str(tmp_path / "in") in result.stderr
