from typing import Any

from .models import Shop


def metadata_for(user: Any) -> dict[str, str] | None:
    """Of a session that this user starts. One who is in no shop cannot chat."""
    shop = Shop.objects.filter(members=user).first()
    return {"shop": shop.slug} if shop else None


def sessions_for(user: Any, sessions: Any) -> Any:
    if user.is_superuser:
        return sessions
    return sessions.with_metadata(**metadata) if (metadata := metadata_for(user)) else sessions.none()
