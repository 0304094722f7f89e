"""`batchgauge webhook`. Like `token`, it runs with the service's settings, on its database."""

from typing import Annotated

import typer

from batchgauge_cli.commands.server.service import AsJson, Data, open_store

app = typer.Typer(help="Add, list and remove webhooks.", no_args_is_help=True)

WebhookId = Annotated[str, typer.Argument(metavar="ID", help="As `webhook list` shows it.")]


@app.command("add")
def add(
    url: Annotated[str, typer.Argument(metavar="URL", help="Where to post the events.")],
    slack: Annotated[bool, typer.Option("--slack", help="Use Slack's format.")] = False,
    event: Annotated[
        list[str] | None, typer.Option(help="As gate.failed. Repeatable. Default: all.")
    ] = None,
    branch: Annotated[str | None, typer.Option(help="Leave out other branches' events.")] = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Add a webhook, and print its signing secret."""
    from pydantic import ValidationError

    from batchgauge.webhook import NewWebhook

    given = {"url": url, "format": "slack" if slack else "standard", "branch": branch}
    try:
        new = NewWebhook.model_validate(given | ({"events": event} if event else {}))
    except ValidationError as error:
        first = error.errors()[0]
        raise typer.BadParameter(first["msg"], param_hint=str(first["loc"][0])) from None
    with open_store(data) as store:
        from batchgauge_store.webhooks import endpoints

        webhook = endpoints.add(store, new)
    if not as_json:
        typer.echo(f"Webhook {webhook.id}. Its secret is shown only now:", err=True)
    typer.echo(webhook.model_dump_json() if as_json else webhook.secret)


@app.command("list")
def list_webhooks(as_json: AsJson = False, data: Data = None) -> None:
    """List the webhooks, and how the newest delivery of each went."""
    from batchgauge.webhook import WebhookList
    from batchgauge_cli.output.terminal import note, show, table

    with open_store(data) as store:
        from batchgauge_store.webhooks import endpoints

        found = endpoints.list_webhooks(store)
        newest = [endpoints.list_deliveries(store, each.id, 1).deliveries for each in found]
    states = [
        "".join(last.error or ("delivered" if last.delivered_at else "waiting") for last in page)
        for page in newest
    ]
    rows = [
        (
            w.id,
            w.url,
            w.format,
            " ".join(w.events),
            w.branch or "",
            "disabled" if w.disabled_at else state,
        )
        for w, state in zip(found, states, strict=True)
    ]
    if as_json:
        typer.echo(WebhookList(webhooks=found).model_dump_json())
    elif rows:
        show(table(("ID", "URL", "Format", "Events", "Branch", "Newest delivery"), rows))
    else:
        note("No webhooks. Add one with: batchgauge webhook add URL")


@app.command("remove")
def remove(webhook_id: WebhookId, data: Data = None) -> None:
    """Remove a webhook, and what it has not yet been sent."""
    with open_store(data) as store:
        from batchgauge_store.webhooks import endpoints

        endpoints.remove(store, webhook_id)
    typer.echo(f"Webhook {webhook_id} is removed.")
