"""`rewardsmith serve`: a reward over HTTP."""

import json
import logging
from typing import Annotated

import typer

from rewardsmith.cli import flags
from rewardsmith.cli.flags import option
from rewardsmith.core.errors import require
from rewardsmith.core.settings import combine

logger = logging.getLogger(__name__)


def serve(
    reward: flags.Reward = None,
    host: Annotated[
        str | None,
        typer.Option(help="Address to listen on. Beyond 127.0.0.1, set REWARDSMITH_TOKEN."),
    ] = None,
    port: Annotated[int | None, option("P", "8000 by default; 0 picks a free port.")] = None,
    allow_unauthenticated: Annotated[
        bool,
        typer.Option("--allow-unauthenticated", help="Let other machines in without a token."),
    ] = False,
    assignments: flags.Set = None,
    as_json: flags.Json = False,
) -> None:
    """Serve a reward over HTTP, for OpenRLHF or as a URL for --reward."""
    layers = flags.layers(locals())
    require("fastapi", "uvicorn", extra="serve")
    from rewardsmith.integrations.server.app import run_server
    from rewardsmith.integrations.server.settings import ServeSettings

    settings = combine(ServeSettings, [{"reward": "math"}, *layers])

    def announce(url: str) -> None:
        logger.info("Serving %s at %s (routes: %s/docs)", settings.reward.name, url, url)
        if as_json:
            print(json.dumps({"url": url, "reward": settings.reward.name}), flush=True)

    run_server(settings, announce)
