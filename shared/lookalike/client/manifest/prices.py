"""Separation of a price such as `24.48 USD`, `$1,299.00` or `19,90 €` into its amount and its currency."""

import re

# A list, because any three capital letters would also match `100 PCS`. It omits CUP, TOP, ALL and similar words.
_CODES = (
    "AED ARS AUD BDT BGN BHD BRL CAD CHF CLP CNY COP CRC CZK DKK DOP DZD EGP EUR GBP GEL GHS HKD HUF IDR ILS INR ISK "
    "JOD JPY KES KRW KWD KZT LKR MAD MXN MYR NGN NOK NPR NZD OMR PEN PHP PKR PLN QAR RON RSD RUB SAR SEK SGD THB TND "
    "TRY TWD TZS UAH UGX USD UYU UZS VES VND XAF XOF ZAR"
)
# `$`, `¥` and `kr` are each used by several currencies, so they are stored as written.
_CURRENCY_BY_SYMBOL = {
    "$": "$", "¥": "¥", "￥": "¥", "kr": "kr", "kr.": "kr", "€": "EUR", "£": "GBP", "₹": "INR", "₩": "KRW",
    "₽": "RUB", "₺": "TRY", "₪": "ILS", "₴": "UAH", "₫": "VND", "฿": "THB", "zł": "PLN", "Kč": "CZK", "円": "JPY",
    "US$": "USD", "CA$": "CAD", "A$": "AUD", "AU$": "AUD", "NZ$": "NZD", "HK$": "HKD", "MX$": "MXN", "R$": "BRL",
}  # fmt: skip
_CODE = "|".join(_CODES.split())
_SYMBOL = "|".join(map(re.escape, sorted(_CURRENCY_BY_SYMBOL, key=len, reverse=True)))
_PRICE = re.compile(
    rf"(?P<sign>[-−(]?)(?:(?P<prefix_code>{_CODE})\s)?(?:(?P<prefix>{_SYMBOL})\s?)?"
    rf"(?P<amount>[-−]?\d(?:[\d.,'’\s]{{0,30}}\d)?)(?:[.,][-–])?"
    rf"(?:\s?(?P<suffix>{_SYMBOL}))?(?P<end>[-)]?)(?:\s?(?P<suffix_code>{_CODE}))?"
)


def split_price(cell: str) -> tuple[str, str | None]:
    """Return `cell` without its currency, and the currency: an ISO 4217 code, an ambiguous symbol, or None."""
    if not (match := _PRICE.fullmatch(cell)):
        return cell, None
    currency = (
        match["prefix_code"] or match["suffix_code"] or _CURRENCY_BY_SYMBOL.get(match["prefix"] or match["suffix"])
    )
    return (f"{match['sign']}{match['amount']}{match['end']}", currency) if currency else (cell, None)
