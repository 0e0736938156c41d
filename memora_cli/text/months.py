"""The English names of the months."""

_NAMES = "january february march april may june july august september october november december"

MONTHS = {
    spelling: number for number, name in enumerate(_NAMES.split(), 1) for spelling in (name, name[:3])
} | {"sept": 9}
"""Each month's number by its lower-case name or abbreviation."""
