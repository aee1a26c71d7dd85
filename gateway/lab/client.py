"""A model client for any protocol, for the demo agent and for tests that run one scenario across protocols."""

import aiohttp

from gateway.wire import PROTOCOLS, replies
from gateway.wire.conversation import Conversation
from gateway.wire.jsonio import dumps
from gateway.wire.view import Reply


async def ask(http: aiohttp.ClientSession, base_url: str, protocol: str, conversation: Conversation) -> Reply:
    """Send the conversation and read the whole reply. A provider's error comes back in `Reply.error`."""
    target, body = PROTOCOLS[protocol].compose.write_request(conversation)
    async with http.post(base_url + target, data=dumps(body), headers={"Content-Type": "application/json"}) as response:
        return replies.read(PROTOCOLS[protocol], await response.read())
