import io

import av
import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin, TiffImagePlugin

from tests.factories.scenes import build_png_header, draw_scene
from vadscore.engine.video.image_files import detect_bit_depth, read_image
from vadscore.errors import InputError

UPRIGHT = draw_scene(0, size=(48, 32))


def assert_pixels_equal(path, expected, tolerance=0):
    actual = read_image(path)
    assert actual.dtype == np.uint8 and actual.shape == np.shape(expected)
    assert np.abs(actual.astype(int) - np.asarray(expected)).mean() <= tolerance


@pytest.mark.parametrize("name", ["a.PNG", "a.bmp", "a.TIF", "a.webp"])
def test_read_image_lossless_format_is_exact(tmp_path, name):
    UPRIGHT.save(tmp_path / name, lossless=True)
    assert_pixels_equal(tmp_path / name, UPRIGHT)


@pytest.mark.parametrize("name", ["a.jpg", "a.tiff"])
def test_read_image_cmyk_converts_to_rgb(tmp_path, name):
    UPRIGHT.convert("CMYK").save(tmp_path / name, **({"quality": 100} if name == "a.jpg" else {}))
    assert_pixels_equal(tmp_path / name, UPRIGHT, 1)


def test_read_image_grey_8_and_16_bits_convert_to_rgb(tmp_path):
    grey = UPRIGHT.convert("L")
    grey.save(tmp_path / "8.png")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "16.png")
    for name in ("8.png", "16.png"):
        assert_pixels_equal(tmp_path / name, grey.convert("RGB"))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(("codec", "pixels"), [("png", "gray16be"), ("png", "rgb48be"), ("tiff", "rgb48le")])
def test_read_image_partly_used_16_bits_scale_by_bit_depth(tmp_path, bits, codec, pixels):
    expected = UPRIGHT.convert("L" if "gray" in pixels else "RGB")
    path = tmp_path / f"a.{codec}"
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = *UPRIGHT.size, pixels
    frame = av.VideoFrame.from_ndarray(np.asarray(expected).astype(np.uint16) << (bits - 8), pixels)
    path.write_bytes(bytes((encoder.encode(frame) + encoder.encode(None))[0]))
    UPRIGHT.save(tmp_path / "eight.png")
    assert detect_bit_depth([tmp_path / "eight.png", tmp_path / "gone.png", path]) == bits
    np.testing.assert_array_equal(read_image(path, bit_depth=bits), expected.convert("RGB"))
    path.write_bytes(path.read_bytes()[:400])
    with pytest.raises(InputError, match=path.name):
        read_image(path)


def test_read_image_other_bit_depth_warns_without_rescaling(tmp_path, caplog):
    Image.fromarray(np.uint16([[0, 1023, 4095]])).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png", bit_depth=14)[0, :, 0].tolist() == [0, 15, 63] and not caplog.text
    assert read_image(tmp_path / "a.png", bit_depth=10)[0, :, 0].tolist() == [0, 255, 255]
    assert read_image(tmp_path / "a.png")[0, :, 0].tolist() == [0, 3, 15]
    assert "fill 12 bits and are read as 10" in caplog.text and "as 16, so the image is very dark" in caplog.text


def test_read_image_transparency_becomes_white(tmp_path):
    Image.fromarray(np.uint8([[[9, 9, 9, 0], [200, 0, 0, 255], [0, 0, 0, 128]]])).save(tmp_path / "rgba.png")
    assert_pixels_equal(tmp_path / "rgba.png", [[[255] * 3, [200, 0, 0], [127] * 3]])
    palette = Image.frombytes("P", (2, 1), b"\0\1")
    palette.putpalette([1, 2, 3, 4, 5, 6])
    palette.save(tmp_path / "palette.png", transparency=0)
    assert_pixels_equal(tmp_path / "palette.png", [[[255] * 3, [4, 5, 6]]])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_read_image_applies_exif_orientation(tmp_path, name, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"quality": 100, "subsampling": 0} if name == "a.jpg" else {}
    Image.fromarray(np.rot90(UPRIGHT, turns)).save(tmp_path / name, exif=exif, **options)
    assert_pixels_equal(tmp_path / name, UPRIGHT, 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [12_000, 100_000])
def test_read_image_huge_header_raises(tmp_path, side):
    (tmp_path / "huge.png").write_bytes(build_png_header(side))
    with pytest.raises(InputError, match=r"huge\.png.*limit of 128 megapixels"):
        read_image(tmp_path / "huge.png")


def test_read_image_errors_name_file_and_cause(tmp_path):
    Image.new("F", (8, 8)).save(tmp_path / "float.tif")
    Image.new("RGB", (900, 2)).save(tmp_path / "thin.png")
    UPRIGHT.save(tmp_path / "other.png", "EPS")
    UPRIGHT.save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-200])
    causes = {"float.tif": "32-bit", "thin.png": "100 times", "other.png": "none of", "cut.jpg": "truncated"}
    for name, cause in (causes | {"gone.png": "no such file"}).items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_image(tmp_path / name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "TIFF", "WEBP"])
def test_read_image_corrupt_bytes_give_pixels_or_input_error(tmp_path, kind):
    buffer = io.BytesIO()
    rng = np.random.default_rng(0)
    error_count = 0
    UPRIGHT.save(buffer, kind)
    for _ in range(60):
        content = np.frombuffer(buffer.getvalue(), np.uint8).copy()
        content[rng.integers(200, size=3)] = rng.integers(256, size=3)
        (tmp_path / "a.png").write_bytes(content[: rng.choice([len(content), 300])].tobytes())
        try:
            assert read_image(tmp_path / "a.png").shape[2] == 3
        except InputError:
            error_count += 1
    assert error_count


def encode_16_bit_png(values, exif):
    png = cv2.imencode(".png", values[..., ::-1])[1].tobytes()
    chunk = io.BytesIO()
    PngImagePlugin.putchunk(chunk, b"eXIf", exif.tobytes().removeprefix(b"Exif\0\0"))
    header_size = 33  # The signature and the IHDR chunk.
    return png[:header_size] + chunk.getvalue() + png[header_size:]


def encode_16_bit_tiff(values, exif):
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    height, width, _ = values.shape
    # Size, bits per sample, RGB, strip offset, channels, rows per strip and strip size.
    tags.update({256: width, 257: height, 258: (16,) * 3, 262: 2, 273: 0, 277: 3, 278: height, 279: values.nbytes})
    tags.update(exif)
    buffer = io.BytesIO()
    tags.save(buffer)
    return buffer.getvalue() + values.astype("<u2").tobytes()


@pytest.mark.parametrize("encode_image", [encode_16_bit_png, encode_16_bit_tiff])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_16_bit_colour_has_same_orientation_as_8_bit(tmp_path, encode_image, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    UPRIGHT.save(tmp_path / "8.png", exif=exif)
    (tmp_path / "16").write_bytes(encode_image(np.asarray(UPRIGHT).astype(np.uint16) * 257, exif))
    assert_pixels_equal(tmp_path / "16", read_image(tmp_path / "8.png"))
