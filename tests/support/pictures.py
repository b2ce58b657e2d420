import hashlib
import io

import PIL.Image


def picture(seed="", size=(4, 2), format="png", **options):
    """The bytes of a real image, different for each seed."""
    pixels = hashlib.shake_128(seed.encode()).digest(size[0] * size[1] * 3)
    PIL.Image.frombytes("RGB", size, pixels).save(out := io.BytesIO(), format, **options)
    return out.getvalue()
