"""From the text of a source's CSV files to the arrays of an archive."""

import io
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from .convert import Archive, labelled, rounded, table

_ADULT_WEIGHT, _ADULT_INCOME = 2, 14  # the columns of fnlwgt and of the label
_KDD_ATTACK = 41  # the column of the label, which follows the features
_KDD_KINDS = {
    "normal": "normal",
    "dos": "apache2 back land mailbomb neptune pod processtable smurf teardrop udpstorm",
    "probe": "ipsweep mscan nmap portsweep saint satan",
    "r2l": "ftp_write guess_passwd httptunnel imap multihop named phf sendmail snmpgetattack "
    "snmpguess spy warezclient warezmaster worm xlock xsnoop",
    "u2r": "buffer_overflow loadmodule perl ps rootkit sqlattack xterm",
}
_VOTES = ["hate_speech", "offensive_language", "neither"]  # in the order of the column `class`


def census(training: str, test: str) -> Archive:
    """UCI's adult. Its test file opens with a comment, and ends each label with a full stop."""
    options = {"header": None, "skipinitialspace": True, "comment": "|"}
    parts = _read(training, **options), _read(test, **options)
    rows = pd.concat(parts).drop(columns=_ADULT_WEIGHT)
    incomes = rows.pop(_ADULT_INCOME).str.rstrip(".")
    return _encoded(rows, incomes, len(parts[1]))


def connections(text: str, training_rows: int, test_rows: int) -> Archive:
    """Random rows of NSL-KDD, by kind of attack. Columns that exceed 1 become log(1 + x)."""
    rows = _shuffled(_read(text, header=None))[: training_rows + test_rows]
    kinds = {attack: kind for kind, attacks in _KDD_KINDS.items() for attack in attacks.split()}
    features = rows.iloc[:, :_KDD_ATTACK].copy()
    for name, column in features.select_dtypes("number").items():
        features[name] = np.log1p(column) if column.max() > 1 else column
    return _encoded(features, [kinds[attack] for attack in rows[_KDD_ATTACK]], test_rows)


def mammography(text: str, test_rows: int) -> Archive:
    """The last column is '1' for a calcification and '-1' otherwise, with those quotes."""
    rows = _shuffled(_read(text, header=None, quotechar="'")).to_numpy()
    return table(rows[:, :-1], rows[:, -1] > 0, np.float32, test_rows)


def regression(text: str, most_rows: int, test_rows: int) -> Archive:
    """Random rows of a table of numbers, whose last column is the target."""
    rows = _shuffled(_read(text, header=None)).to_numpy(np.float32)[:most_rows]
    is_test = np.arange(len(rows)) >= len(rows) - test_rows
    return {"X": rows[:, :-1], "y": rows[:, -1], "is_test": is_test}


def tweets(text: str, components: int, test_rows: int) -> Archive:
    """Davidson et al.'s tweets. `agreement` is the share of a tweet's labellers in the majority."""
    rows = _shuffled(_read(text))
    classes = np.array(["hate", "offensive", "neither"])[rows["class"]]
    return {
        "X": _topics(rows.tweet, components, test_rows),
        **labelled(classes, test_rows),
        "class_names": np.unique(classes),
        "agreement": (rows[_VOTES].max(axis=1) / rows["count"]).to_numpy(np.float16),
    }


def news(training: str, test: str, components: int) -> Archive:
    """NoisyAG-News. `y` holds its labellers' classes, and `reference` those of AG News."""
    parts = _read(training), _read(test)
    rows, test_rows = pd.concat(parts), len(parts[1])
    return {
        "X": _topics(rows.text, components, test_rows),
        **labelled(rows.label, test_rows),
        "reference": rows["gt"].to_numpy(np.int32),
    }


def _read(text: str, **options: Any) -> pd.DataFrame:
    return pd.read_csv(io.StringIO(text), **options)


def _shuffled(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.iloc[np.random.default_rng(0).permutation(len(rows))]


def _encoded(rows: pd.DataFrame, classes: Any, test_rows: int) -> Archive:
    """Standardised numbers and then a column for each category, as in docs/label.md."""
    categories = OneHotEncoder(max_categories=50, handle_unknown="infrequent_if_exist")
    steps = [
        ("numbers", StandardScaler(), make_column_selector(dtype_include="number")),
        ("categories", categories, make_column_selector(dtype_exclude="number")),
    ]
    rows, classes = rows.rename(columns=str), np.asarray(classes, str)
    encoder = ColumnTransformer(steps, sparse_threshold=0).fit(rows[:-test_rows])
    archive = table(encoder.transform(rows), classes, np.float16, test_rows)
    return archive | {"class_names": np.unique(classes)}


def _topics(texts: pd.Series, components: int, test_rows: int) -> np.ndarray:
    """The texts' tf-idf, on the leading singular vectors of the training rows."""
    weights = TfidfVectorizer(min_df=2, sublinear_tf=True).fit(texts[:-test_rows]).transform(texts)
    analysis = TruncatedSVD(components, random_state=0).fit(weights[:-test_rows])
    return rounded(analysis.transform(weights))
