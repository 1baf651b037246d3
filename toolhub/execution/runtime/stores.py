"""The PostgreSQL connection pool and the stores that use it."""

from toolhub.credentials.broker import CredentialBroker
from toolhub.credentials.store import CredentialStore
from toolhub.execution.runtime.snapshot_cache import SnapshotCache
from toolhub.execution.storage.backlog import Backlog
from toolhub.execution.storage.budgets import BudgetStore
from toolhub.execution.storage.calls import CallStore
from toolhub.execution.storage.database import Database
from toolhub.execution.storage.history import ConversationHistory
from toolhub.execution.storage.keys import KeyStore
from toolhub.execution.storage.labels import LabelStore
from toolhub.execution.storage.redaction import RedactionStore
from toolhub.execution.storage.totals import TotalStore
from toolhub.execution.storage.write_order import WriteOrderStore


class Stores:
    def __init__(self) -> None:
        self.database = Database()
        self.configuration = SnapshotCache(self.database)
        self.redaction = RedactionStore(self.database)
        self.calls = CallStore(self.database, self.configuration, self.redaction)
        self.keys = KeyStore(self.database)
        self.budgets = BudgetStore(self.database)
        self.totals = TotalStore(self.database)
        self.labels = LabelStore(self.database, self.keys)
        self.write_order = WriteOrderStore(self.database)
        self.credentials = CredentialBroker(CredentialStore(self.database.fetch_rows))
        self.backlog = Backlog(self.database)
        self.history = ConversationHistory(self.database, self.calls, self.configuration)
