import yaml

from tailmark.config import load_config
from tests.support.processes import ROOT


def test_the_compose_files_configuration_needs_only_the_secrets_that_it_is_given(monkeypatch):
    services = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
    for name in services["tailmark"]["environment"]:
        monkeypatch.setenv(name, f"secret-for-{name}")
    database = services["clickhouse"]["environment"]

    config = load_config(ROOT / "deploy/tailmark.yaml")

    assert config.store.url.get_secret_value() == (
        "http://{CLICKHOUSE_USER}:secret-for-CLICKHOUSE_PASSWORD@clickhouse:8123/{CLICKHOUSE_DB}".format(
            **database
        )
    )
    assert [entry.role for entry in config.access.tokens] == ["ingest", "admin"]
