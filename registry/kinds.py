from audit.changes import delete_object
from registry.models import Source, Tool
from registry.sources import list_source_warnings, save_source
from registry.specs import SourceSpec, ToolSpec
from registry.tool_checks import list_tool_warnings
from registry.tools import save_draft
from toolhub.common.kinds import Kind

SOURCES = Kind("sources", Source, SourceSpec, save_source, delete_object, list_source_warnings, reads_environment=True)
TOOLS = Kind("tools", Tool, ToolSpec, save_draft, delete_object, list_tool_warnings)
