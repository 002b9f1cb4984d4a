"""Fetches an upstream's bill from its cost and usage APIs."""

import asyncio
import os
from datetime import UTC, date, datetime, time, timedelta
from urllib.parse import urlencode

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from tallygate.accounting.bills.bill import Bill
from tallygate.accounting.bills.reading.api_pages import Page, page_of, read_pages
from tallygate.accounting.bills.reading.api_requests import COST_APIS, CostApi, Query, Report
from tallygate.accounting.bills.reading.files import LARGEST_MEGABYTES, json_values
from tallygate.accounting.errors import UserError
from tallygate.config import Config
from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.settings import UpstreamSettings
from tallygate.proxy.upstream.client import Outgoing, hang_up, why_unreachable
from tallygate.proxy.upstream.providers import known_provider
from tallygate.proxy.upstream.retry_after import seconds_to_wait
from tallygate.proxy.upstream.upstreams import Upstream

_MOST_PAGES = 1000
_SECONDS_FOR_A_PAGE = 120
_ATTEMPTS = 4
_LONGEST_WAIT = 60


def same_account(config: Config, name: str) -> list[str]:
    """The upstreams that are on one bill with this one, as far as the config shows."""

    def account(settings: UpstreamSettings) -> tuple[URL, str | None, str | None]:
        return URL(settings.base_url).origin(), settings.provider, settings.admin_key_env

    ours = account(config.upstreams[name])
    return [other for other, settings in config.upstreams.items() if account(settings) == ours]


async def fetch_bill(name: str, settings: UpstreamSettings, provider: str | None, first: date, last: date) -> Bill:
    api = COST_APIS.get(provider or "")
    if api is None:
        whose = f"the provider of {name} is {provider or 'not set'}"
        raise UserError(f"only OpenAI's and Anthropic's bills can be fetched, and {whose}; pass its bill as a file")
    variable = _key_variable(name, settings, provider, api)
    upstream = Upstream(name, settings, provider, _key_in(variable))
    if upstream.is_stranger_to(upstream.key_issuer):
        raise UserError(f"{variable} holds a key of {upstream.key_issuer}, so it is not sent to {name}")
    start, end = (datetime.combine(day, time(), UTC) for day in (first, last + timedelta(days=1)))
    client = _Client(upstream, variable)
    try:
        bill = await client.report(api.costs, api.query(api.costs, start, end))
        for report in api.usage:
            try:
                bill.lines += (await client.report(report, api.query(report, start, end))).lines
            except UserError as error:
                bill.warnings.append(f"Causes are named without some token counts, because {error}.")
    finally:
        await upstream.close()
    bill.source, bill.provider, bill.fetched_at = f"the cost API of {name}", provider, datetime.now(UTC)
    bill.days |= {first, last}
    return bill


def _key_variable(name: str, settings: UpstreamSettings, provider: str | None, api: CostApi) -> str:
    """Only the provider itself is trusted with an admin key that the config did not name."""
    if settings.admin_key_env:
        return settings.admin_key_env
    is_provider_itself = known_provider(URL(settings.base_url), provider) == provider
    if is_provider_itself and (os.environ.get(api.usual_key_variable) or not settings.api_key_env):
        return api.usual_key_variable
    if settings.api_key_env:
        return settings.api_key_env
    raise UserError(f"set upstreams.{name}.admin_key_env to the variable that holds an admin key")


def _key_in(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key:
        raise UserError(f"{variable} is not set; export an admin key in it, or name another with admin_key_env")
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"{variable} holds a character that no key has; copy the key again")
    return key


class _Client:
    def __init__(self, upstream: Upstream, key_variable: str) -> None:
        self._upstream, self._key_variable = upstream, key_variable

    async def report(self, report: Report, query: Query) -> Bill:
        """All of its pages or none: a part of a bill would pass for the whole."""
        try:
            return read_pages(report.path, await self._pages(report.path, query))
        except UserError as error:
            raise UserError(f"{report.path} of {self._upstream.name} failed: {error}") from None

    async def _pages(self, path: str, query: Query) -> list[Page]:
        pages = [await self._page(path, query)]
        cursors = set()
        while pages[-1].has_more:
            cursor = pages[-1].next_page
            if not cursor or cursor in cursors or len(pages) == _MOST_PAGES:
                raise UserError("its pages do not lead to an end; try a shorter period")
            cursors.add(cursor)
            pages.append(await self._page(path, [*query, ("page", cursor)]))
        return pages

    async def _page(self, path: str, query: Query) -> Page:
        for attempt in range(1, _ATTEMPTS + 1):
            status, asked_wait, body = await self._get(path, query)
            wait = 2**attempt / 4 if asked_wait is None else asked_wait
            if (status != 429 and status < 500) or attempt == _ATTEMPTS or wait > _LONGEST_WAIT:
                break
            await asyncio.sleep(wait)
        # The provider's own words are left out, because they may quote the key.
        if status in (401, 403):
            raise UserError(f"it answered {status} to the key in {self._key_variable}; it needs an admin key")
        if status != 200:
            raise UserError(f"it answered {status}; try again, or pass the console's export as a file")
        return page_of(next(json_values(body.decode(errors="replace")), None))

    async def _get(self, path: str, query: Query) -> tuple[int, float | None, bytes]:
        upstream, dialect = self._upstream, self._upstream.dialect
        headers = CIMultiDict({"User-Agent": "tallygate", **dialect.required_headers})
        upstream.authorize(headers, dialect.key_header)
        outgoing = Outgoing("GET", PathFacts(path, has_own_version=True), urlencode(query), headers, b"")
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_PAGE):
                response = await upstream.client.request(await upstream.client.connect(), outgoing)
                try:
                    return response.status, seconds_to_wait(response.headers), await _bounded(response.content)
                finally:
                    hang_up(response.connection)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UserError(why_unreachable(error)) from None


async def _bounded(content: aiohttp.StreamReader) -> bytes:
    body = bytearray()
    async for piece in content.iter_any():
        body += piece
        if len(body) > LARGEST_MEGABYTES << 20:
            raise UserError(f"a page is larger than {LARGEST_MEGABYTES} MB")
    return bytes(body)
