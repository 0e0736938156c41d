"""Short names for texts."""


def digest(text: str, size: int = 12) -> bytes:
    from hashlib import blake2b  # it loads OpenSSL, which recall never needs

    return blake2b(text.encode(), digest_size=size).digest()
