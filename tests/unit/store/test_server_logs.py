import json
import logging

from batchgauge_store.logs import JsonLines, TextLines

RECORD = logging.makeLogRecord({"msg": "a\nb\x1b[2J", "levelname": "INFO", "job_id": "j1"})


def test_json_lines_carry_the_job_id():
    line = json.loads(JsonLines().format(RECORD))
    assert (line["level"], line["message"], line["job_id"]) == ("info", RECORD.msg, "j1")


def test_text_neither_breaks_the_line_nor_steers_the_terminal():
    assert TextLines().format(RECORD).endswith(r"info a\nb\x1b[2J job_id=j1")
