"""A whole task, made through the real pipeline in this process: a prompt, model turns, two services and a hold."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from calltape.api.approving import Approvals
from calltape.api.settings import Settings
from calltape.api.wiring import open_proxy
from calltape_proxy.model.result import data_result
from calltape_proxy.model.tasks import Membership, ToolUse, TurnSummary, new_task_id
from calltape_proxy.pipeline.agent_log import AgentLog, record_turn
from calltape_proxy.pipeline.session import Session
from tests.proxy.pipeline.conftest import Agent

EMAIL, PHONE, OTHER = "mira.holt@example.org", "+44 20 7946 0321", "jonas.weil@example.net"
FLOWS = [
    {"from": "crm", "to": "mail/send", "at": "/to", "kinds": ["email"], "action": "allow"},
    {"from": "crm", "to": "mail", "action": "ask", "reason": "Customer data leaves the CRM."},
]
RULES = [{"tool": "billing/refund", "action": "ask"}]
PROMPT = "Order 4417 arrived broken. Refund it, tell the customer, and open a ticket for the courier."
ANSWER = "I refunded €84 for order 4417, wrote to the customer, and opened ticket T-209 for the courier."
CUSTOMER = {"order": 4417, "total": 84, "customer": {"email": EMAIL, "phone": PHONE}}


def record_errand(settings: Settings, **options):
    """Do what `run_errand` does, from a thread that may have an event loop of its own."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, run_errand(settings, **options)).result()


async def run_errand(settings: Settings, label="refund-4417", prompt=PROMPT):
    """Record the task, and return its id. The configuration needs RULES and FLOWS."""
    async with open_proxy(settings, "live") as proxy:
        proxy.membership = Membership(task=new_task_id())
        log = AgentLog(proxy, ["agent"], label=label)
        await log.open()
        model = Session(proxy, "model", "https://model.example", protocol="model")
        agents = {name: Agent(proxy, name) for name in ("crm", "billing", "mail", "tickets")}
        for name, agent in agents.items():
            agent.service.tools = [{"name": "get_order", "annotations": {"readOnlyHint": True}}] * (name == "crm")
        turns = []

        def turn(*uses, **fields):
            calls = [ToolUse(name=name, arguments=arguments) for name, arguments in uses]
            turns.append(calls)
            tokens = {"tokens_in": 900 + 310 * len(turns), "tokens_out": 31 + 7 * len(turns)}
            record_turn(model, TurnSummary(started=time.time(), model="scripted", tool_calls=calls, **tokens, **fields))

        async def call(service, tool, arguments, data):
            agents[service].service.results = [data_result(data)]
            await agents[service].call(tool, arguments)

        turn(("get_order", {"order": 4417}), prompt=prompt, text="I will look up the order first.")
        await call("crm", "get_order", {"order": 4417}, CUSTOMER)

        refund = {"order": 4417, "amount": 84}
        turn(("refund", refund))
        held = await agents["billing"].held("refund", refund)
        approvals = Approvals(await proxy.recorder.tape(), via="console")
        [hold] = [hold for hold in await approvals.pending() if hold.session == agents["billing"].session.id]
        await asyncio.gather(approvals.answer(hold.id, "approve"), held)

        mail = {"to": EMAIL, "body": "Your refund of €84 is on its way."}
        ticket = {"title": "Broken parcel, order 4417", "note": f"Call the customer on {PHONE}"}
        turn(("send", mail), ("create_ticket", ticket), text="The refund went through.")
        await call("mail", "send", mail, {"sent": True})
        await call("tickets", "create_ticket", ticket, {"ticket": "T-209", "assignee": {"email": OTHER}})
        turn(text=ANSWER)

        for agent in agents.values():
            await agent.pipeline.close()
            agent.session.end()
        log.end()
        model.end()
        return proxy.membership.task
