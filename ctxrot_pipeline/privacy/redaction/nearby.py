"""Secrets in prose, logs and calls: words that look the part, near a word that says so."""

import re
from collections.abc import Iterator

from ctxrot_pipeline.core.hints import Hints
from ctxrot_pipeline.privacy.redaction.randomness import is_mixed
from ctxrot_pipeline.privacy.redaction.settings import TextRange

# These look neither ahead nor behind, so that they can be hints too.
_OF_A_PASSWORD = (
    r"passw|\bpass[:=]|passphrase|passcode|pwd|\bpw\b|\bcreds?\b|credential|log ?in|logon|sign ?in"
    r"|admin|\broot\b|user|auth\b|connect|contrase|kennwort|mot de passe|senha|wi-?fi|secret"
    r"|密码|パスワード|пароль"
)
_OF_A_KEY = r"key|token|secret|credential|bearer|auth\b|passw|licen[cs]e|appid|app_id|cookie"
_ANY_MENTION = rf"(?:pass|{_OF_A_PASSWORD}|{_OF_A_KEY})".replace(r"\b", "")
_LONG_WORD = r"[\w!@#$%^&*+.-]{8}"
_MENTION = Hints(f"(?i){_ANY_MENTION}")
NEARBY_HINT = rf"{_ANY_MENTION}(?s:.*){_LONG_WORD}|{_LONG_WORD}(?s:.*){_ANY_MENTION}"
_SAYS_PASSWORD = re.compile(_OF_A_PASSWORD)
_SAYS_KEY = re.compile(_OF_A_KEY)
# These name what follows them, whatever else the line says.
_SAYS_NO_SECRET = re.compile(
    r"(?:commit|sha\d{0,3}|hash|digest|checksum|(?<!app)(?<!app_)id|uuid|session|trace|etag"
    r"|version|fingerprint)\W{1,6}\Z"
)
_CHARACTERS_BEFORE, _CHARACTERS_AFTER = 80, 30
_LINE_BREAK = re.compile(r"\n|\\n")

# A word of eight characters or more with a digit. It is no part of a path, and is not called.
_CANDIDATE = re.compile(
    r"(?:(?<![\w!@#$%^&*+.\\-])|(?<=\\[nrt]))(?=[A-Za-z_!@#$%^&*+.-]{0,64}+\d)"
    r"(?!\d{1,3}m|toolu_)"
    r"[A-Za-z0-9][\w!@#$%^&*+.-]{7,128}+(?![\w(\[/])",
    re.ASCII,
)
_KEY = re.compile(
    r"(?:[A-Za-z]{1,12}[_.-]){0,2}(?:(?:0x)?[0-9a-fA-F]{20,}"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|(?:[A-Z0-9]{4,8}-){3,8}[A-Z0-9]{4,8})"
)
_UNBROKEN = re.compile(r"[A-Za-z0-9]{16,}+")
_DIGIT_THEN_LETTER = re.compile(r"\d[A-Za-z]")
_SYMBOL = re.compile(r"[!#$^*]|[A-Za-z]@(?!v?\d{1,4}\.\d)(?![\w-]{1,63}+\.[a-z])")
# Names in code have digits for these reasons.
_TERMS = re.compile(
    r"(?i)oauth2|auth0|(?:base|u?int|float|utf|sha|md|aes|rsa|ed|argon|pbkdf|ipv|http|win|arm|amd"
    r"|python|[hre]s)-?\d{1,5}|x509|[ik]\d{1,2}[ns]|e2e|2fa|ec2|(?<![a-z])s3"
    r"|v\d{1,2}(?:\.\d{1,4}){0,2}"
    r"|\d{4}-\d\d-\d\d(?:T\d\d)?|#L\d{1,6}|%[0-9A-F]{2}"
)
_LETTER, _UPPER, _DIGIT = re.compile("[A-Za-z]"), re.compile("[A-Z]"), re.compile(r"\d")
_ODD_DIGITS = re.compile(r"\d[A-Za-z]{1,20}+\d|[a-z][_.-]\d")
# A file, a member, a constant, a test, a numbered field or a line of a search.
_NAME = re.compile(
    r"\.[A-Za-z_]{1,40}\Z|\A(?:[A-Z\d]{1,30}+_[A-Z\d_]{1,99}+\Z|Test[A-Z]|\d{1,6}-)|[a-z]_password\d"
)
# A password of these forms needs the word itself before it, and not just talk of users.
_AFTER_THE_WORD = re.compile(
    r"(?:passw(?:or)?d|passphrase|passcode|\bpw|\bpwd|\bcreds|\bcredentials|passwort|senha)"
    r"(?![\w.(])[^(){}=;]{0,50}\Z|\bpass(?: is|=)? \Z"
)


def nearby_spans(text: str) -> Iterator[TextRange]:
    if not _MENTION.found_in(text):
        return
    for candidate in _CANDIDATE.finditer(text):
        start, word = candidate.start(), candidate[0].rstrip(".").removesuffix("**")
        end = start + len(word)
        is_key, is_password = _looks_like_a_key(word), _looks_like_a_password(word)
        if not (is_key or is_password):
            continue
        before = _before(text, start).lower()
        line = before + " " + _LINE_BREAK.split(text[end : end + _CHARACTERS_AFTER])[0].lower()
        if _SAYS_NO_SECRET.search(before) or _is_in_a_path(before):
            continue
        if (
            (is_key and _SAYS_KEY.search(line))
            or (is_password and _AFTER_THE_WORD.search(before))
            or (is_password and _is_strong(word) and _SAYS_PASSWORD.search(line))
        ):
            yield start, end


def _before(text: str, start: int) -> str:
    """The line up to here and, where that has no word, a label on the line above."""
    *above, own = _LINE_BREAK.split(text[max(start - _CHARACTERS_BEFORE, 0) : start])
    is_alone = not any(map(str.isalpha, own.replace("\\t", "")))
    label = next((line for line in reversed(above) if any(map(str.isalpha, line))), "")
    return f"{label} {own}" if is_alone and label.rstrip().endswith((":", "=", "?")) else own


def _is_in_a_path(before: str) -> bool:
    """One slash alone may part a user's name from the password."""
    return before.endswith("/") and before.rpartition(" ")[2].count("/") > 1


def _looks_like_a_key(word: str) -> bool:
    if _KEY.fullmatch(word):
        return not word.isdigit()
    return any(
        len(_DIGIT_THEN_LETTER.findall(piece)) >= 3 or (is_mixed(piece) and _DIGIT.search(piece))
        for piece in _UNBROKEN.findall(_TERMS.sub("_", word))
    )


def _looks_like_a_password(word: str) -> bool:
    plain = _TERMS.sub("", word)
    return bool(_DIGIT.search(plain) and len(_LETTER.findall(plain)) > 3 and not _NAME.search(word))


def _is_strong(word: str) -> bool:
    """Whether it would be an odd name: it has a symbol, or its digits stand among letters."""
    plain = _TERMS.sub("", word)
    return bool(_UPPER.search(plain) and (_SYMBOL.search(plain) or _ODD_DIGITS.search(plain)))
