"""Mail and chat, through Apprise."""

import logging

import apprise
from pydantic import SecretStr

from alerts.message import clip, details, link_lines, title
from alerts.receivers.http import Undelivered
from alerts.receivers.settings import Apprise
from store.alert_records import Ending, Message, Severity

# Apprise's warnings quote parts of URLs and answers.
logging.getLogger("apprise").disabled = True

_MAX_TITLE_CHARS = 200
# Services differ in what they take for markup or a mention, so each such character becomes a look-alike.
_INERT = str.maketrans("<>[]`*~|@", "‹›⟦⟧ˋ∗∼∣＠")  # noqa: RUF001


def load_service(url: SecretStr) -> apprise.Apprise:
    """Empty, and so false, if the URL cannot be used."""
    # By default, messages carry Apprise's name and link to its pictures on another site.
    asset = apprise.AppriseAsset(
        app_id="Tailmark", app_desc="Tailmark", app_url="", image_url_mask="", image_url_logo=""
    )
    service = apprise.Apprise(asset=asset)
    service.add([url.get_secret_value()])
    return service


def send(receiver: Apprise, message: Message) -> None:
    heading, *lines = (_inert(line) for line in (title(message), *details(message)))
    result = load_service(receiver.url).notify(
        title=clip(heading, _MAX_TITLE_CHARS),
        body="\n".join([heading, *lines, *link_lines(message)]),
        notify_type=_kind(message),
        body_format=apprise.NotifyFormat.TEXT,
        timeout=receiver.timeout.total_seconds(),
    )
    with result:
        if not result:
            raise Undelivered(f"Apprise could not deliver it ({result.status.name.lower()})")


def _inert(line: str) -> str:
    return line.translate(_INERT).replace("://", ":\u200b//")


def _kind(message: Message) -> apprise.NotifyType:
    if message.ending:
        return apprise.NotifyType.SUCCESS if message.ending is Ending.RECOVERED else apprise.NotifyType.INFO
    return apprise.NotifyType.FAILURE if message.severity is Severity.PAGE else apprise.NotifyType.WARNING
