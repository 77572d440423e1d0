def test_a_fault_in_any_file_stores_none_and_undo_takes_a_file(workplace):
    (workplace.folder / "good.csv").write_text("first,colour\n0.5,red\n")
    (workplace.folder / "bad.csv").write_text("first\nsoon\n")
    options = ("--map", "ttft_s=first", "--at", "2026-10-15T12:00", "--timezone", "Europe/Paris")

    refused = workplace.run("import", "good.csv", "bad.csv", *options, expect=1)
    imported = workplace.run("import", "good.csv", *options)
    undone = workplace.json("import", "--undo", "good.csv")

    assert "bad.csv: line 2: first is 'soon'" in refused.stderr
    assert "imported 1 row" in imported.stdout
    assert "Ignored columns: colour" in imported.stdout
    assert [each["since"] for each in undone["imports"]] == ["2026-10-15T10:00:00Z"]


def test_every_column_that_was_read_is_named(workplace):
    (workplace.folder / "log.csv").write_text("status,status_code,err,is_failed\nok,200,,false\n")

    imported = workplace.run("import", "log.csv", "--dry-run")

    assert "Read: status=status+status_code, error=err+is_failed\n" in imported.stdout
