from audit.models import Call
from audit.records import CallMetadata


def test_call_metadata_fields_match_table_columns():
    assert {field.name for field in Call._meta.fields} - {"payload_digest", "stamp", "redaction_mac", "txid"} == set(
        CallMetadata.__struct_fields__
    )
