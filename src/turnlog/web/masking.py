"""Hiding what looks like a secret. It goes by shape, so it is a help and no guarantee."""

from __future__ import annotations

import re

MASK = "[masked]"

_WHOLE = re.compile(
    r"""-----BEGIN[A-Z\ ]{0,30}PRIVATE\ KEY-----(?s:.*?)(?:-----END[A-Z\ ]{0,30}-----|\Z)
    |(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))(?:  # A call's arguments spell a new line as \n.
        (?:sk|pk|rk)[-_][\w-]{16,} | (?:gh[pousr]|github_pat|hf|npm|pypi|glpat)[-_][\w-]{16,}
        | xox[abeprs]-[\w-]{10,} | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,}
        | eyJ[\w-]{8,2000}\.[\w-]{8,}\.[\w-]{8,}
    )""",
    re.VERBOSE | re.ASCII,
)
_NAME = r"""(?:passw(?:or)?d|passphrase|(?<![a-z])(?:pass|pwd)|secret|token
    |(?:api|access|private)[ _-]?key)(?:[_-]\w{1,20})?"""
# Quotes and Markdown may stand on either side of the sign, and a type before it.
_LABEL = rf"""(?: {_NAME} \\?["'*`]{{0,3}} (?::[ ]?[\w.\[\]]{{1,30}}[ ](?==))?
    [ \t]{{0,40}} (?:=>|:=|[:=：]) (?:\*\*|__)? [ \t]{{0,40}}
    | --(?:[a-z]{{1,20}}-)?{_NAME} [ ] )"""
_LABELLED = re.compile(
    rf"""( {_LABEL} (\\?["'`]) ) (?:(?!\2).){{4,}}"""
    rf"""|( {_LABEL} | (?:bearer|authorization:[ ]\w{{1,20}})[ ]
        | 密[码钥]\*{{0,2}}[:：是]\*{{0,2}}[ ]? ) [^\s"'\\,;]{{4,}}"""
    r"""|(://[^\s/:@]{0,200}:) [^\s/]{1,200}(?=@)""",
    re.VERBOSE | re.IGNORECASE,
)


def mask(text: str) -> str:
    return _LABELLED.sub(
        lambda match: (match[1] or match[3] or match[4]) + MASK, _WHOLE.sub(MASK, text)
    )
