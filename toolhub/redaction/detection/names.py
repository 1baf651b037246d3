from typing import Literal, get_args

Detector = Literal["email", "phone", "credit_card", "iban", "us_ssn", "cn_resident_id", "ip_address", "credential"]
DETECTORS: tuple[str, ...] = get_args(Detector)
