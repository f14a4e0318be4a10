"""The library's messages in the terms of a study file, whose users write no Python."""

import re

_TERMS = {
    r"ek\.Draws\(np\.load\(.*?\)\)": "a .npy file",
    r"ek\.Draws\(array, bounds=\.\.\.\)": "draws with a lower and an upper",
    r"\bek\.Draws\b|(?<=[\w,] )Draws\b": "draws",
    r"\bstats\.truncnorm\b": "normal with a lower and an upper",
    r"\bstats\.(half|log|)norm\b": r"\1normal",
    r"\bstats\.(?=uniform\b)": "",
    r"give the problem too: ek\.explain\(result, problem\)": "use `enkal explain`",
    r"Give the problem too\.": "`enkal explain` draws them.",
    r"\bek\.predict\b": "`enkal predict`",
    r"\bek\.(sample|optimize)\b": r'goal = "\1"',
    r"\bek\.Noise\.(\w+)(?:\(\))?": r'noise = "\1"',
    r"(\w+)=ek\.(\w+)\(\)": r'\1 = { name = "\2" }',
    r"\bek\.([A-Z]\w+)(?:\(\))?": r"\1",
    r"\bprior\['([^']*)'\]": r"\1",
    r"\b(stochastic|vectorized|preconditioned|jacobian)=True\b": r"\1 = true",
    r"\b(stochastic|vectorized|preconditioned|jacobian)=False\b": r"\1 = false",
    r"\b(localization|update|stop|initial)='([\w-]+)'": r'\1 = "\2"',
    r"\blocalization=None\b": 'localization = "off"',
    r"\bresult\.failures\b": "failures.csv",
}


def in_study_terms(text: str) -> str:
    for pattern, term in _TERMS.items():
        text = re.sub(pattern, term, text)
    return text
