import pytest

from metamod.errors import UserError
from metamod.settings.cost import Price
from metamod.settings.load import load_settings
from support.prices import write_prices


@pytest.fixture
def load_prices(tmp_path):
    def load_content(content):
        (tmp_path / "prices.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings([f"cost.price_file={tmp_path / 'prices.yaml'}"]).cost.prices

    return load_content


@pytest.mark.parametrize(
    "content",
    [
        "# dollars\nsmall: {input: 0.5, output: 2}\n",
        "\ufeffsmall:\r\n  output: 2.00\r\n  input: .5\r\n",
        'small: {Input: $0.50, Output: "2"}',
        "small: {input: 5e-1, output: 02}",
        '{"small": {"input": 0.5, "output": 2}}',
        "small: {input: 0.5, output: 2}".encode("utf-16"),
    ],
)
def test_spellings_give_the_same_price(load_prices, content):
    assert load_prices(content) == {"small": Price(0.5, 2)}


def test_model_names_stay_text(load_prices):
    content = "3.10: &free {input: 0, output: 0}\nno: *free\nllama3:8b: *free\n${x}: *free"
    assert list(load_prices(content)) == ["3.10", "no", "llama3:8b", "${x}"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "has no prices"),
        ("model,input,output\nsmall,1,2", "has no prices"),
        ("small: 2", "line 1: 'small' has no input and output"),
        ("small: {input: 1}", "'small' has the keys 'input'"),
        ("small: {input: 0,5, output: 1}", "has the keys 'input, 5, output'"),
        ("small:\n  input: 0,5\n  output: 1", "has input '0,5' and output '1'"),
        ("small: {input: , output: 1}", "has input ''"),
        ("small: {input: -1, output: 1}", "has input '-1'"),
        ("small: {input: nan, output: 1}", "has input 'nan'"),
        ("small: {input: 1, output: inf}", "output 'inf'"),
        ("small: {input: 1, output: 1}\nsmall: {input: 2, output: 2}", "line 2: 'small' is listed twice"),
        ("small: {input: 1, output: 1\nlarge: 2", "line 2: invalid YAML"),
        (b"caf\xe9: {input: 1, output: 1}", "is not YAML text in UTF-8"),
        pytest.param("#" * 2**21, "exceeds the limit of 1 MiB", id="large"),
    ],
)
def test_invalid_file_is_rejected_in_one_line(load_prices, content, expected):
    with pytest.raises(UserError, match=expected) as error:
        load_prices(content)
    assert "\n" not in str(error.value)


def test_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"cannot read cost\.price_file=.*absent\.yaml"):
        load_settings([f"cost.price_file={tmp_path / 'absent.yaml'}"])


@pytest.mark.parametrize("key", ["cost.limit", "cost.value_per_answer"])
def test_dollar_settings_need_prices(key):
    with pytest.raises(UserError, match=r"set cost\.price_file"):
        load_settings([f"{key}=1"])


def test_prefix_may_be_omitted_on_one_side_only(tmp_path):
    prices = {"small": (1, 1), "lab/small": (2, 2), "lab/large": (3, 3), "a/both": (4, 4), "b/both": (5, 5)}
    settings = load_settings([write_prices(tmp_path, prices)]).cost
    assert [settings.get_price(name).input for name in ("other/small", "lab/small", "large")] == [1, 2, 3]
    with pytest.raises(UserError, match="no price for the model other/large"):
        settings.get_price("other/large")
    with pytest.raises(UserError, match="both matches a/both and b/both"):
        settings.get_price("both")
