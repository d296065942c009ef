"""The examples in the docstrings of the main public classes run."""

import doctest

import pytest

from svir_core import Completion, Endpoint, Error, Usage
from svir_core.openai_chat import Decoder


@pytest.mark.parametrize("cls", [Completion, Decoder, Endpoint, Error, Usage])
def test_a_public_class_has_an_example_that_prints_what_it_shows(cls):
    runner = doctest.DocTestRunner(verbose=False)
    for example in doctest.DocTestFinder(recurse=False).find(cls):
        runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0
