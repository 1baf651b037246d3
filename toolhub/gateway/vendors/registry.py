"""The registry of vendor formats. The API's and the specs' lists of format names derive from it."""

from typing import TYPE_CHECKING, Literal

from toolhub.gateway.vendors.anthropic import AnthropicFormat
from toolhub.gateway.vendors.base import ChatFormat, VendorFormat
from toolhub.gateway.vendors.gemini import GeminiFormat
from toolhub.gateway.vendors.openai import OpenAIFormat
from toolhub.gateway.vendors.openai_responses import OpenAIResponsesFormat

VENDOR_FORMATS: dict[str, VendorFormat] = {
    "openai": OpenAIFormat(),
    "openai-responses": OpenAIResponsesFormat(),
    "anthropic": AnthropicFormat(),
    "gemini": GeminiFormat(),
}
CHAT_FORMATS = {name: vendor for name, vendor in VENDOR_FORMATS.items() if isinstance(vendor, ChatFormat)}
DEFAULT_CHAT_FORMAT = "openai"
# Toolhub's own tool definitions, without conversion.
NATIVE_FORMAT = "toolhub"

# msgspec validates and documents a computed Literal, which a type checker cannot evaluate.
if TYPE_CHECKING:
    VendorFormatName = str
    ChatFormatName = str
    ToolFormatName = str
else:
    VendorFormatName = Literal[*VENDOR_FORMATS]
    ChatFormatName = Literal[*CHAT_FORMATS]
    ToolFormatName = Literal[NATIVE_FORMAT, *VENDOR_FORMATS]
