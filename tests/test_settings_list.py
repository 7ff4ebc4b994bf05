"""`rewardsmith list settings`, and what a mistyped key is told."""

import json

import pytest

from rewardsmith import InputError
from rewardsmith.cli.main import COMMANDS
from rewardsmith.cli.settings_list import SCHEMAS
from rewardsmith.core.settings import parse_assignments
from rewardsmith.training.setup.recipes import stack_settings


def listed(cli, *topic):
    return {
        each["name"]: each for each in json.loads(cli("list", "settings", *topic, "--json").out)
    }


@pytest.mark.parametrize("command", SCHEMAS)
def test_every_setting_has_a_docstring_under_its_field(cli, command):
    settings = listed(cli, command)
    assert settings
    assert [name for name, setting in settings.items() if not setting["summary"]] == []


def test_every_command_with_settings_is_listed_and_its_help_says_so(cli):
    assert COMMANDS.keys() - SCHEMAS.keys() == {"list"}
    assert "list settings" in " ".join(cli("train", "--help").out.replace("│", "").split())


def test_only_what_a_command_takes_is_offered(cli):
    assert "reward.convention" in listed(cli, "audit").keys() - listed(cli, "control").keys()
    assert listed(cli)["model.train_towers"]["summary"].endswith('false, true, "projector".')


def test_each_default_can_be_given_back_as_it_is_shown(cli):
    shown = listed(cli)
    assert shown["model.lora.alpha"]["default"] == "32"
    assert {"data.system", "reward.timeout", "stages.NAME.kind"} <= shown.keys()
    tables = ("optimizer.", "sampling.", "kl.", "eval.", "checkpoint.", "turns.", "updates.")
    given = [
        f"{k}={s['default']}" for k, s in shown.items() if s["default"] and k.startswith(tables)
    ]
    inputs = {"model": "m", "data": "d", "method": "dr-grpo"}
    assert len(given) > 20
    again = stack_settings([inputs, *parse_assignments(given)])
    assert again.stored() == stack_settings([inputs]).stored()


def test_a_key_shows_what_is_under_it_and_the_parts_that_it_may_name(cli):
    assert all(name.startswith("model.lora.") for name in listed(cli, "model.lora"))
    assert "low=0.2, high=0.2" in listed(cli, "objective")["objective=clipped"]["summary"]
    assert "Did you mean 'optimizer'?" in cli("list", "settings", "optimiser").err


@pytest.mark.parametrize(
    ("typed", "told"),
    [
        ("sampling.temprature", "Did you mean 'sampling.temperature'?"),
        ("learning_rate", "Did you mean 'optimizer.learning_rate'?"),
        ("lerning_rate", "Did you mean 'optimizer.learning_rate'?"),
        ("optimizer.lr", "Did you mean 'optimizer.learning_rate'?"),
        ("beta", "Did you mean 'kl.weight'?"),
        ("kl.coef", "Choose from: kl.estimator, kl.in_reward, kl.weight."),
        ("zzz", "`rewardsmith list settings` describes them all."),
        ("model.zzz", "`rewardsmith list settings` describes them all."),
    ],
)
def test_a_mistyped_key_gets_one_short_line(typed, told):
    with pytest.raises(InputError) as refusal:
        stack_settings(parse_assignments([f"{typed}=1"]))
    assert str(refusal.value) == f"unknown setting {typed!r}. {told}"
