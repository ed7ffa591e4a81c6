from concurrent.futures import ThreadPoolExecutor

from worktop import Agent
from worktop.agent import ScriptedModel
from worktop.agent.middleware import Limit, limits, require_approval


def test_agents_on_two_workers_share_turns_approvals_and_limits(url, workers):
    paid = []

    def pay(run):
        paid.append(1)
        run.update(paid=True)

    def agent():
        model = ScriptedModel(default=lambda r: ("pay", {}) if r["messages"][-1]["content"] == "Buy" else "OK")
        middleware = [require_approval(pay), limits(daily=Limit(model_calls=10))]
        return Agent(model, tools=[pay], middleware=middleware, engine=workers(url))

    agents, scope = [agent(), agent()], {"session": "s", "user": "ann"}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: agents[n % 2].run_sync(f"m{n}", **scope), range(8)))
    (approval,) = agents[0].run_sync("Buy", **scope).approvals
    assert agents[1].resume_sync({approval.id: "approve"}, **scope).text == "OK"
    assert "limit" in agents[0].run_sync("More", user="ann").text

    session = agents[0].engine.session("s", user="ann")
    said = [view.text for view in session.views()]
    assert (sorted(said[:16:2]), said[1:16:2]) == ([f"m{n}" for n in range(8)], ["OK"] * 8)
    assert (paid, session.state()) == ([1], {"paid": True})
