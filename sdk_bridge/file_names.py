import mimetypes


def file_name(stem: str, media_type: str) -> str:
    """Make up a name, such as image.png, for a file that came without one."""
    return stem + (mimetypes.guess_extension(media_type) or "")
