import pytest

from gateway.base.errors import UserError
from gateway.meter import pricelist


@pytest.mark.parametrize(
    "text",
    [
        "model,input,output,cache_read,currency\nBig,1.125,1200.5,0.5,eur\n",
        "Model;Input (EUR per 1M tokens);Output;Cached input\nbig;1,125;1.200,5;0,5\n",
        'model,input,output,cache read,note\nbig,€1.125,"1,200.50 €",.5,new\nTotal,1.125,1200.5,0.5,\n',
    ],
)
def test_price_tables(tmp_path, text):
    (tmp_path / "prices.csv").write_text(text, encoding="utf-8")
    prices = pricelist.load(tmp_path / "prices.csv")
    assert prices.models == {"big": pricelist.ModelPrices(input=1.125, output=1200.5, cache_read=0.5, currency="EUR")}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.csv", "model;input;output\nm;1,125;2\n", ":2: input '1,125' is ambiguous"),
        ("p.csv", "model;input;output\nm;0,5;1.200\n", ":2: output '1.200' is ambiguous"),
        ("p.csv", "model,input,output\nm,,2\n", ":2: input has no price"),
        ("p.csv", "model,input,output\nm,-1,2\n", ":2: input should be greater"),
        ("p.csv", "model,input,output\nm,$1,2 EUR\n", ":2: this row mixes currencies"),
        ("p.csv", "model,input (per 1K),output\nm,1,2\n", "per million"),
        ("p.csv", "model,input,output,cache_raed\nm,1,2,3\n", "unknown column 'cache_raed'"),
        ("p.csv", "model,input,output\nm,1,2\nM,1,3\n", ":3: 'm' is listed twice"),
        ("p.toml", "usd_rate = 1.08\n", ":1: usd_rate: needs `currency`"),
    ],
)
def test_doubtful_prices_are_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        pricelist.load(tmp_path / name)
