"""JPEG XL and JPEG 2000, decoded by imagecodecs."""

from typing import Self

import numpy as np

from lookalike.imaging.decoding.cicp import LINEAR, SRGB, Cicp, encode_srgb
from lookalike.imaging.decoding.ranges import SampleRange, select_sample_range
from lookalike.imaging.decoding.sample_arrays import ArrayImage, Samples, count_bytes, get_nominal_maximum

JPEG_XL_SIGNATURES = (b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n")
JPEG_2000_SIGNATURES = (b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  \r\n\x87\n")


class JpegXlImage(ArrayImage):
    """One frame of a JPEG XL file. libjxl applies the orientation."""

    format = "JXL"
    media_type = "image/jxl"

    def __init__(self, data: bytes) -> None:
        import imagecodecs

        header = imagecodecs.jpegxl_info(data, planar=False)
        self.n_frames, extra_channels = header["frames"], list(header["extrachannels"])
        shape = header["shape"][1:] if self.n_frames > 1 else header["shape"]
        mode = "L" if header["colorspace"] == imagecodecs.JPEGXL.COLOR_SPACE.GRAY else "RGB"
        self._channel_indices = list(range(len(mode)))
        if imagecodecs.JPEGXL.CHANNEL.ALPHA in extra_channels:
            self._channel_indices.append(len(mode) + extra_channels.index(imagecodecs.JPEGXL.CHANNEL.ALPHA))
            mode += "A"
        super().__init__((shape[1], shape[0]), mode)
        self._data, self._header, self._frame_index = data, header, 0
        self._animation: list[Samples] = []
        self._is_linear = header["transfer"] == LINEAR
        self.decoded_byte_count = count_bytes(shape, header["dtype"])
        self.alpha_maximum = get_nominal_maximum(header["dtype"], header["bitspersample"])
        self.is_lossless = not header["xyb"] and not (header["usecontainer"] and b"jbrd" in data)
        self.has_camera_metadata = header["usecontainer"] and b"Exif" in data
        # imagecodecs does not report frame durations, so the frames of an animation do not describe it completely.
        self.has_extra_data = (
            header["bitspersample"] > 8 or len(extra_channels) > mode.endswith("A") or self.n_frames > 1
        )
        if self._is_linear:
            self.info["cicp"] = Cicp(header["primaries"] or 1, SRGB)
        else:
            self.info["icc_profile"] = header["iccprofile"]

    def open_frame(self, index: int) -> Self:
        """Return the frame at `index`.

        Later frames share one decoding of the animation, because each can depend on all earlier frames.
        """
        frame = type(self).__new__(type(self))
        vars(frame).update(vars(self), _frame_index=index)
        vars(frame).pop("_decoded", None)
        if index:
            frame.decoded_byte_count = count_bytes(self._header["shape"], self._header["dtype"])
        return frame

    def read_samples(self) -> Samples:
        import imagecodecs

        if self._frame_index:
            if not self._animation:
                self._animation.extend(imagecodecs.jpegxl_decode(self._data, planar=False))
            samples = self._animation[self._frame_index]
        else:
            samples = imagecodecs.jpegxl_decode(self._data, index=0, planar=False)
        samples = samples.reshape(self.height, self.width, -1)
        if samples.shape[2] > len(self._channel_indices):
            samples = samples[..., self._channel_indices]
        if self._is_linear:  # 8 bits of linear light would lose the shadows.
            for row in self._split_alpha(samples)[0]:
                row[:] = encode_srgb(row.astype(np.float32) / self.alpha_maximum) * self.alpha_maximum
        return samples

    def select_range(self, color_samples: Samples) -> SampleRange:
        return 0, self.alpha_maximum


class Jpeg2000Image(ArrayImage):
    """A JPEG 2000 image, as a JP2 container or a bare codestream."""

    format = "JPEG2000"

    def __init__(self, data: bytes) -> None:
        import imagecodecs

        header = imagecodecs.jpeg2k_info(data, planar=False)
        height, width, component_count = (*header["shape"], 1)[:3]
        boxes = data[: max(0, data.find(b"jp2c"))]
        self._has_palette = b"pclr" in boxes
        mode = "RGB" if self._has_palette else {1: "L", 2: "LA", 4: "RGBA"}.get(component_count, "RGB")
        if component_count == 4 and header["colorspace"] == imagecodecs.JPEG2K.CLRSPC.CMYK:
            mode = "CMYK"
        super().__init__((width, height), mode)
        self._data, self._header, self._skipped_level_count = data, header, 0
        self.media_type = "image/jp2" if boxes else "image/j2c"
        self.decoded_byte_count = count_bytes(header["shape"], header["dtype"])
        self.alpha_maximum = get_nominal_maximum(header["dtype"], header["bitspersample"])
        self.is_lossless = header["reversible"]
        self.has_extra_data = header["bitspersample"] > 8 or component_count > 4
        self.info["icc_profile"] = header["iccprofile"]

    def draft(self, mode: str | None, size: tuple[int, int] | None) -> tuple[str, tuple[int, int, float, float]] | None:
        """Skip the finest wavelet levels. Palette indices cannot be averaged."""
        import imagecodecs

        if size is None or self._has_palette or "_decoded" in vars(self):
            return None
        width, height = self.size
        factor = min(width // size[0], height // size[1])
        self._skipped_level_count = min(factor.bit_length(), self._header["resolutions"]) - 1
        shape = imagecodecs.jpeg2k_info(self._data, planar=False, skipres=self._skipped_level_count)["shape"]
        self._size, scale = (shape[1], shape[0]), 2**self._skipped_level_count
        return self.mode, (0, 0, width / scale, height / scale)

    def read_samples(self) -> Samples:
        import imagecodecs

        samples = imagecodecs.jpeg2k_decode(self._data, planar=False, skipres=self._skipped_level_count)
        return np.atleast_3d(samples)[..., : len(self.getbands())]

    def select_range(self, color_samples: Samples) -> SampleRange:
        if self._has_palette:
            return 0, np.iinfo(color_samples.dtype).max
        if color_samples.dtype.kind == "u" and (self._header["bitspersample"] < 16 or self.info["icc_profile"]):
            return 0, self.alpha_maximum
        return select_sample_range(color_samples, is_rgb=True)
