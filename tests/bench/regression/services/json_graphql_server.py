"""json-graphql-server: a GraphQL API over data in memory, here a blog.

It has no state source, and a restart puts its seed data back.
"""

import json

import requests

from tests.bench.regression.service import Build, Fault, Patch, Service
from tests.support import packages

BUNDLE = "json-graphql-server/dist/json-graphql-server-node.cjs"

SEED = {
    "users": [{"id": 1, "handle": "editor"}, {"id": 2, "handle": "guest-writer"}],
    "posts": [
        {"id": 1, "title": "Opening hours", "views": 254, "published": True, "user_id": 1},
        {"id": 2, "title": "Winter menu", "views": 65, "published": True, "user_id": 2},
        {"id": 3, "title": "New terrace", "views": 100, "published": True, "user_id": 1},
    ],
    "comments": [{"id": 1, "post_id": 1, "body": "Open on Sundays?"}, {"id": 2, "post_id": 2, "body": "More soup"}],
}


def comments_on_a_missing_post(client):
    client.call("POST", "/graphql", json={"query": 'mutation { createComment(post_id: 999, body: "Hi") { id } }'})
    listed = client.call("POST", "/graphql", json={"query": "{ allComments { post_id } }"}).json()
    return {"post_id": "999"} in listed["data"]["allComments"]


class JsonGraphqlServer(Service):
    name = "json-graphql-server"
    version = "3.3.2"
    port = 3000
    copied = ("json-graphql-server",)

    bad = [
        Build(
            "count-is-zero",
            "A list's metadata always counts 0",
            [Patch(BUNDLE, "({count:pe(e,r).length})", "({count:0})")],
            gains='"count": 0',
        ),
        Build(
            "sorted-backwards",
            "The sort order is reversed",
            [Patch(BUNDLE, '=="asc"?1:-1', '=="asc"?-1:1')],
            gains='"New terrace"[^\n]*"Opening hours"[^\n]*\n## 2',
        ),
        Build(
            "remove-does-nothing",
            "A remove returns the row and keeps it",
            [Patch(BUNDLE, "n=e.splice(a,1)[0]", "n=e[a]")],
            gains="## stored(?s:.*)Buy followers",
        ),
        Build(
            "update-not-stored",
            "An update returns the new row and does not store it",
            [Patch(BUNDLE, "(e[a]=Object.assign({},e[a],r),n=e[a])", "(n=Object.assign({},e[a],r))")],
            gains='## stored(?s:.*)"published": false',
        ),
        Build(
            "range-excludes-bound",
            "`_gte` leaves out the row that equals the bound",
            [Patch(BUNDLE, ":a[s]>=t[n])", ":a[s]>t[n])")],
            loses='"New terrace"[^\n]*\n## 2',
        ),
        Build(
            "create-stored-twice",
            "A create stores its row twice",
            [Patch(BUNDLE, "return e.push(s),s}", "return e.push(s,{...s}),s}")],
            gains='## stored(?s:.*)"Spring menu"(?s:.*)"Spring menu"',
        ),
    ]
    harmless = [
        Build(
            "new-extensions",
            "Each result gains an `extensions` field",
            [Patch(BUNDLE, "let Q=await a(u);", 'let Q={...await a(u),extensions:{cache:"miss"}};')],
            gains='"cache": "miss"',
        ),
        Build(
            "reworded-error",
            "The error for an unknown field is reworded",
            [
                Patch(
                    BUNDLE,
                    "formatError:f=I=>I",
                    'formatError:f=I=>(I.message=I.message.replace("Cannot query","There is no"),I)',
                )
            ],
            gains="There is no field",
        ),
    ]
    faults = [
        Fault(
            "It stores a comment on a missing post",
            ["skipped-step mutation_comment_createcomment", "skipped-step mutation_comment_createcomment-2"],
            comments_on_a_missing_post,
        )
    ]

    def install(self):
        return packages.npm(f"json-graphql-server@{self.version}")

    def seed(self, place):
        (place.data / "data.json").write_text(json.dumps(SEED))

    def server(self, place):
        script = place.program / "json-graphql-server/bin/json-graphql-server.cjs"
        return [packages.node(), script, place.data / "data.json", "--host", "127.0.0.1", "--port", self.port]

    def stored(self, place):
        query = "{ allPosts { id title views published user_id } allComments { id post_id body } }"
        reply = requests.post(f"http://127.0.0.1:{self.port}/graphql", json={"query": query}, timeout=60)
        return json.dumps(reply.json()["data"])

    def journey(self, client, place):
        def ask(query, **variables):
            body = {"query": query}
            if variables:
                body["variables"] = variables
            return client.call("POST", "/graphql", json=body).json().get("data")

        ask('{ allPosts(sortField: "views", sortOrder: "desc", filter: {views_gte: 100}) { id title views } }')
        created = ask(
            'mutation { createPost(title: "Spring menu", views: 0, published: false, user_id: 2) { id title } }'
        )
        post = created["createPost"]["id"]
        comment = (
            "mutation Comment($post: ID!, $body: String!) { createComment(post_id: $post, body: $body) { id body } }"
        )
        ask(comment, post=post, body="Is there asparagus?")
        spam = ask(comment, post=post, body="Buy followers")["createComment"]["id"]
        ask(f"mutation {{ updatePost(id: {post}, published: true) {{ id title published }} }}")
        ask(f"mutation {{ removeComment(id: {spam}) {{ id body }} }}")
        ask(f"{{ Post(id: {post}) {{ title published User {{ handle }} Comments {{ id body }} }} }}")
        ask("{ _allPostsMeta { count } }")
        ask("{ allPosts { title likes } }")


SERVICE = JsonGraphqlServer()
