"""Amounts of money and counts, written for people."""

import math


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def dollars(amount: float | None) -> str:
    """Cents from a dollar up, three significant digits below, and never an exponent."""
    if amount is None or math.isnan(amount):
        return "unknown"
    if amount < 0:
        return "-" + dollars(-amount)
    if amount >= 1 or amount < 1e-12:
        return f"${amount:,.2f}"
    whole, _, fraction = f"{amount:.{2 - math.floor(math.log10(amount))}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def total_dollars(known: float, unpriced: int) -> str:
    """A total that may include calls with no price."""
    if not unpriced:
        return dollars(known)
    return f"{dollars(known)} + {counted(unpriced, 'unpriced call')}"


def partly_known(known: float, unpriced: int) -> str:
    """A total in few words. It never reads as 0 where a price is missing."""
    if not unpriced:
        return dollars(known)
    return f"{dollars(known)} + unknown" if known else "unknown"
