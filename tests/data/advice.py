"""Reading data as `check` does, and doing what a refusal says."""

import re
import shlex

import pytest

import transom
from tests.helpers import portable
from transom.data.loading import load_for_training
from transom.registry import labels_for

_FLAGS = re.compile(r"(?: ?--(?:labels|images|column|task) (?!or |picks )(?:'[^']*'|\"[^\"]*\"|[^\s;]*[^\s;,.]))+")


def read(root, task=None, **flags):
    return load_for_training(root, labels_for(task), thorough=True, **flags)


def refusal(root, cause, **flags):
    """The message, which must match `cause`."""
    with pytest.raises(transom.InputError) as caught:
        read(root, **flags)
    assert re.search(cause, portable(caught.value)), caught.value
    return str(caught.value)


def offers(message):
    """Each run of flags in a message, as a shell would pass it."""
    runs = map(shlex.split, _FLAGS.findall(message))
    return [{flag[2:]: value for flag, value in zip(words[::2], words[1::2], strict=True)} for words in runs]


def follow(root, cause, choice=0):
    """What is read with the flags that the refusal offers."""
    return read(root, **offers(refusal(root, cause))[choice])


def causes(data):
    return "\n".join(portable(f"{file}: {cause}") for file, cause in data.problems)
