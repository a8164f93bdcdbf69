import mimetypes


def file_name(stem: str, media_type: str) -> str:
    """For a file that comes with no name, such as image.png."""
    return stem + (mimetypes.guess_extension(media_type) or "")
