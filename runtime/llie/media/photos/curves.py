"""What a photo's values mean as light. The models take sRGB's curve, and a photo may state another.

An ICC profile or a PNG's gamma stays with the photo: only the model sees other values, in the same primaries.
HDR cannot come back from the model, so it becomes sRGB for good.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from llie.errors import require
from llie.media import colour
from llie.media.colour import WHITE
from llie.media.photos.formats import HEIC, PNG, Format
from llie.media.photos.photo import DISPLAY_P3, STRIP, Photo

# H.273 codes that viewers show as sRGB, or nearly: BT.709, BT.601, "unspecified" and sRGB itself.
_SRGB_PRIMARIES = (1, 2, 5, 6)
_SRGB_CURVES = (1, 2, 4, 6, 13, 14, 15)
_LEVEL = WHITE // 255
_SAME = 1.5 * _LEVEL
"""Profiles that mean sRGB, but give its curve as a short table, come this close."""
_FAR = 40 * _LEVEL
"""A curve this far from sRGB's, as a linear one is, leaves too few of 8 bits for the shadows."""
_KNOTS = np.arange(0, WHITE + 1, 15, dtype=np.uint16)
_PATCHES = np.array([[[192, 64, 64], [64, 192, 64], [64, 64, 192]]], np.uint8)
"""Duller than the primaries, which sRGB would clip to its own."""
_PROFILE_CODES = re.compile(rb"cicp\0\0\0\0(.)(.)", re.DOTALL)


def for_model(photo: Photo) -> np.ndarray:
    """The pixels on sRGB's curve: the photo's own array, or a new one in uint16."""
    table = curve(photo)
    if table is None:
        return photo.pixels
    return _looked_up(table, photo.pixels)


def from_model(photo: Photo, pixels: np.ndarray) -> np.ndarray:
    """Undo `for_model`, in place where the types allow."""
    table = curve(photo)
    if table is None:
        return pixels
    dtype = photo.pixels.dtype
    stored = np.linspace(0, np.iinfo(dtype).max, WHITE + 1)
    shown, first = np.unique(table, return_index=True)
    inverse = np.rint(np.interp(np.arange(WHITE + 1), shown, stored[first])).astype(dtype)
    result = pixels if pixels.dtype == dtype else np.empty(pixels.shape, dtype)
    for top in range(0, len(pixels), STRIP):
        result[top : top + STRIP] = inverse[pixels[top : top + STRIP]]
    return result


def curve(photo: Photo) -> np.ndarray | None:
    """For each of the 65536 stored levels, the sRGB level of the same light. None where the two are the same."""
    if photo.icc:
        return _profile_curve(photo.icc, photo.grey)
    if photo.cicp:
        return _gamma_curve(1) if photo.cicp[1] == colour.LINEAR else None
    # Many programs write a gamma of 1/2.2 and mean sRGB.
    if photo.gamma and abs(photo.gamma - 1 / 2.2) > 0.01:
        return _gamma_curve(photo.gamma)
    return None


def without_hdr(photo: Photo) -> Photo:
    """HLG and PQ are stated by codes in the file or in its profile."""
    in_profile = _PROFILE_CODES.search(photo.icc or b"")
    for codes in (photo.cicp, in_profile and (ord(in_profile[1]), ord(in_profile[2]))):
        if codes and codes[1] in colour.HDR:
            primaries, transfer = codes
            mapped = _in_srgb(photo, functools.partial(colour.to_srgb, primaries=primaries, transfer=transfer))
            return mapped.noting(f"its HDR ({colour.HDR[transfer]}) is tone-mapped to SDR.")
    return photo


def with_srgb_primaries(photo: Photo) -> Photo:
    """For a clip, which holds no profile. A photo in P3, Adobe RGB or other wide primaries becomes sRGB."""
    if photo.icc and not photo.grey and _has_other_primaries(photo.icc):
        convert = functools.partial(_through_profile, photo.icc)
    elif not photo.icc and photo.cicp and photo.cicp[0] in colour.WIDE_PRIMARIES:
        convert = functools.partial(colour.to_srgb, primaries=photo.cicp[0], transfer=photo.cicp[1])
    else:
        return photo
    return _in_srgb(photo, convert).noting("colours are converted to sRGB's.")


def can_show(format: Format, photo: Photo) -> bool:
    """False for rare codes, which can be neither stated in the format nor converted."""
    if photo.icc or photo.cicp is None or _holds_codes(format, photo):
        return True
    primaries, transfer = photo.cicp
    known_primaries = primaries in (*_SRGB_PRIMARIES, *colour.WIDE_PRIMARIES)
    return known_primaries and transfer in (*_SRGB_CURVES, *colour.HDR, colour.LINEAR)


def stated_in(format: Format, photo: Photo) -> Photo:
    """The photo as it is if the format can say what its values mean, and else in sRGB."""
    holds_profile = "ICC" in format.metadata and (format.grey or not photo.grey)
    if photo.icc:
        if holds_profile and not _would_band(format, photo):
            return photo
        return _in_srgb(photo, functools.partial(_through_profile, photo.icc))
    if photo.cicp:
        primaries, transfer = photo.cicp
        is_srgb = primaries in _SRGB_PRIMARIES and transfer in _SRGB_CURVES
        if is_srgb or _holds_codes(format, photo) or (photo.cicp == DISPLAY_P3 and holds_profile):
            return photo
        converted = _in_srgb(photo, functools.partial(colour.to_srgb, primaries=primaries, transfer=transfer))
        return converted.noting(f"Colours are converted to sRGB, since {format.name} cannot state the photo's own.")
    table = curve(photo)
    if table is None or format is PNG:
        return photo
    return _in_srgb(photo, functools.partial(_looked_up, table))


def _holds_codes(format: Format, photo: Photo) -> bool:
    return format is HEIC or (format is PNG and bool(photo.png_colour))


def _would_band(format: Format, photo: Photo) -> bool:
    table = curve(photo) if photo.depth > 8 and format.depths == (8,) else None
    return table is not None and _departure(table) > _FAR


def _in_srgb(photo: Photo, convert: Callable[[np.ndarray], np.ndarray]) -> Photo:
    """`convert` gives uint16."""
    alpha = photo.alpha
    if alpha is not None and alpha.dtype == np.uint8:
        alpha = alpha * np.uint16(_LEVEL)
    before = None if photo.before is None else convert(photo.before)
    plain = replace(photo, icc=None, cicp=None, gamma=None, png_colour=b"", bits=photo.depth)
    return replace(plain, pixels=convert(photo.pixels), alpha=alpha, before=before)


def _looked_up(table: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    return (table[::_LEVEL] if pixels.dtype == np.uint8 else table)[pixels]


def _through_profile(icc: bytes, pixels: np.ndarray) -> np.ndarray:
    return np.asarray(require("llie.media.photos.vips").to_srgb(pixels, icc))


def _departure(table: np.ndarray) -> int:
    return int(np.abs(table - np.arange(WHITE + 1)).max())


@functools.lru_cache(maxsize=8)
def _has_other_primaries(icc: bytes) -> bool:
    """Whether the profile does more to colours than its curve does."""
    table = _profile_curve(icc, False)
    by_curve = _PATCHES * np.uint16(_LEVEL) if table is None else _looked_up(table, _PATCHES)
    return bool(np.abs(_through_profile(icc, _PATCHES).astype(int) - by_curve).max() > _SAME)


@functools.lru_cache(maxsize=8)
def _gamma_curve(gamma: float) -> np.ndarray:
    return colour.srgb_encoded(np.linspace(0, 1, WHITE + 1) ** (1 / gamma))


@functools.lru_cache(maxsize=8)
def _profile_curve(icc: bytes, grey: bool) -> np.ndarray | None:
    """Measured on a ramp of greys, which works for any kind of profile."""
    ramp = np.dstack([_KNOTS] * (1 if grey else 3))
    shown = np.maximum.accumulate(_through_profile(icc, ramp)[0].mean(axis=1))
    table = np.rint(np.interp(np.arange(WHITE + 1), _KNOTS, shown)).astype(np.uint16)
    return table if _departure(table) > _SAME else None
