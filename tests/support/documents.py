"""Generates pages, and encodes them as PDF files, TIFF files and animations."""

import hashlib
import io
import random
import zlib
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tests.support.image_encoding import encode_image

LETTER_POINTS = (612, 792)
_PASSWORD_PADDING = bytes.fromhex("28bf4e5e4e758a4164004e56fffa01082e2e00b6d0683e802f0ca9fe6453697a")
"""A constant of the PDF standard security handler."""


@dataclass
class Page:
    """A page of `size` points. `photos` are (image, (x, y, width, height)), in points from the top left."""

    photos: list = field(default_factory=list)
    text_seed: int | None = None
    size: tuple = LETTER_POINTS
    rotation: int = 0

    def list_words(self):
        """Return the (x, baseline, word) of 10-point random text that flows around the photos."""
        if self.text_seed is None:
            return []
        rng, words = random.Random(self.text_seed), []
        for baseline in range(60, self.size[1] - 50, 13):
            x = 54
            while x < self.size[0] - 100:
                word = "".join(rng.choices("eeettaaooiinnsshrdlcumwfgypb", k=rng.randint(2, 8)))
                end = x + 5.6 * len(word)
                if not any(
                    left - 8 < end and x < left + width + 8 and top - 8 < baseline < top + height + 16
                    for _, (left, top, width, height) in self.photos
                ):
                    words.append((x, baseline, word))
                x = end + 3
        return words

    def render_pixels(self, dpi):
        """Return the page as a Pillow image, without its rotation."""
        scale = dpi / 72
        image = Image.new("RGB", [round(side * scale) for side in self.size], "white")
        draw, font = ImageDraw.Draw(image), ImageFont.load_default(10 * scale)
        for x, baseline, word in self.list_words():
            draw.text((x * scale, baseline * scale), word, "black", font, anchor="ls")
        for photo, rect in self.photos:
            x, y, width, height = (round(value * scale) for value in rect)
            image.paste(photo.resize((width, height)), (x, y))
        return image


def create_photo(seed, size=(150, 100)):
    """Return a smooth random image. Different seeds give different color layouts."""
    cells = np.random.default_rng(seed).integers(0, 230, (4, 6, 3), np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def create_full_page(seed):
    """Return a narrow page that `create_photo(seed)` covers, which is quick to render."""
    return Page([(create_photo(seed), (0, 0, 150, 50))], size=(150, 50))


def encode_pdf(pages, user_password=None):
    """Return a PDF file of `pages`. With `user_password`, which may be empty, it is encrypted with 40-bit RC4."""
    objects = [b"<< /Type /Catalog /Pages 2 0 R >>", b"", b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>"]
    key, encryption = (None, b"") if user_password is None else _create_encryption(user_password)

    def add_stream(dictionary, content):
        if key:
            content = _apply_rc4(hashlib.md5(key + (len(objects) + 1).to_bytes(5, "little")).digest()[:10], content)
        objects.append(b"<< %b /Length %d >>\nstream\n%b\nendstream" % (dictionary, len(content), content))
        return len(objects)

    page_numbers = []
    for page in pages:
        page_height, resources = page.size[1], b""
        content = b"".join(
            b"BT /F 10 Tf %.1f %d Td (%b) Tj ET\n" % (x, page_height - baseline, word.encode())
            for x, baseline, word in page.list_words()
        )
        for photo, (x, y, width, height) in page.photos:
            dictionary = b"/Subtype /Image /Width %d /Height %d /ColorSpace /DeviceRGB" % photo.size
            jpeg = encode_image(photo, "JPEG", quality=85)
            number = add_stream(dictionary + b" /BitsPerComponent 8 /Filter /DCTDecode", jpeg)
            resources += b"/I%d %d 0 R " % (number, number)
            content += b"q %f 0 0 %f %f %f cm /I%d Do Q\n" % (width, height, x, page_height - y - height, number)
        content_number = add_stream(b"/Filter /FlateDecode", zlib.compress(content))
        objects.append(
            b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 %f %f] /Rotate %d /Contents %d 0 R "
            b"/Resources << /Font << /F 3 0 R >> /XObject << %b>> >> >>"
            % (*page.size, page.rotation, content_number, resources)
        )
        page_numbers.append(len(objects))
    references = b" ".join(b"%d 0 R" % number for number in page_numbers)
    objects[1] = b"<< /Type /Pages /Count %d /Kids [%b] >>" % (len(page_numbers), references)
    file, xref = io.BytesIO(), b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    file.write(b"%PDF-1.4\n")
    for number, content in enumerate(objects, 1):
        xref += b"%010d 00000 n \n" % file.tell()
        file.write(b"%d 0 obj\n%b\nendobj\n" % (number, content))
    trailer = b"trailer\n<< /Size %d /Root 1 0 R %b >>\nstartxref\n%d\n" % (len(objects) + 1, encryption, file.tell())
    return file.getvalue() + xref + trailer + b"%%EOF\n"


def encode_frames(images, file_format, **options):
    """Return a multi-frame file of the Pillow `images`."""
    images = [image.copy() for image in images]  # Pillow leaves encoder settings on them.
    return encode_image(images[0], file_format, save_all=True, append_images=images[1:], **options)


def _create_encryption(user_password):
    """Return the file key and the trailer entries of revision 2 of the standard security handler."""
    owner_padded, user_padded = ((password + _PASSWORD_PADDING)[:32] for password in (b"owner", user_password))
    owner_entry, file_id = _apply_rc4(hashlib.md5(owner_padded).digest()[:5], user_padded), bytes(16)
    key = hashlib.md5(user_padded + owner_entry + (-64).to_bytes(4, "little", signed=True) + file_id).digest()[:5]
    values = (owner_entry, _apply_rc4(key, _PASSWORD_PADDING), file_id, file_id)
    template = "/Encrypt << /Filter /Standard /V 1 /R 2 /P -64 /O <{}> /U <{}> >> /ID [<{}> <{}>]"
    return key, template.format(*(value.hex() for value in values)).encode()


def _apply_rc4(key, data):
    state, j = list(range(256)), 0
    for i in range(256):
        j = (j + state[i] + key[i % len(key)]) % 256
        state[i], state[j] = state[j], state[i]
    output, i, j = bytearray(), 0, 0
    for byte in data:
        i = (i + 1) % 256
        j = (j + state[i]) % 256
        state[i], state[j] = state[j], state[i]
        output.append(byte ^ state[(state[i] + state[j]) % 256])
    return bytes(output)
