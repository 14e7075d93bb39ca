"""Django REST framework with a session login: a password, a CSRF form field, cookies and a CSRF header."""

import re

from tests.bench.regression.service import APPS, Build, Fault, Patch, Service, query, site_packages
from tests.support import packages

MIXINS = "rest_framework/mixins.py"


def log_in(client):
    page = client.call("GET", "/api-auth/login/").text
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page)[1]
    form = {
        "username": "dana",
        "password": "tulip-Harbour-8841",
        "csrfmiddlewaretoken": token,
        "next": "/api/expenses/",
    }
    client.call("POST", "/api-auth/login/", data=form, status=302)


def stores_a_negative_amount(client):
    log_in(client)
    headers = {"X-CSRFToken": client.session.cookies["csrftoken"]}
    made = client.call("POST", "/api/expenses/", json={"title": "Taxi", "amount": "-12.00"}, headers=headers).json()
    return client.call("GET", f"/api/expenses/{made.get('id')}/").json().get("amount") == "-12.00"


class DjangoRestFramework(Service):
    name = "djangorestframework"
    version = "3.18.3"
    port = 8000
    logs_in = True
    copied = ("rest_framework",)
    volatile = r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)|\b[A-Za-z0-9]{32,64}\b|\w{3}, \d\d \w{3} \d{4} [\d:]+ GMT"

    bad = [
        Build(
            "no-permission-check",
            "Anyone may read without logging in",
            [
                Patch(
                    "rest_framework/views.py",
                    "        self.check_permissions(request)\n        self.check_throttles",
                    "        self.check_throttles",
                )
            ],
            loses="status 403",
        ),
        Build(
            "ordering-ignores-minus",
            "A descending order is sorted ascending",
            [
                Patch(
                    "rest_framework/filters.py",
                    "queryset.order_by(*ordering)",
                    "queryset.order_by(*[o.lstrip('-') for o in ordering])",
                )
            ],
            gains=r'"results": \[\{"id": 4',
        ),
        Build(
            "count-is-page-size",
            "A list's count is that of its page",
            [Patch("rest_framework/pagination.py", "'count': self.page.paginator.count", "'count': len(data)")],
            gains='"count": 3',
        ),
        Build(
            "delete-does-nothing",
            "DELETE answers 204 and keeps the row",
            [Patch(MIXINS, "instance.delete()", "pass")],
            gains="## stored(?s:.*)Taxi",
        ),
        Build(
            "update-not-saved",
            "An update returns the new values and does not save them",
            [Patch("rest_framework/serializers.py", "        instance.save()\n", "")],
            loses="## stored(?s:.*)submitted",
            silent=True,
        ),
        Build(
            "decimal-as-number",
            "Amounts become JSON numbers in place of strings",
            [
                Patch(
                    "rest_framework/settings.py",
                    "'COERCE_DECIMAL_TO_STRING': True",
                    "'COERCE_DECIMAL_TO_STRING': False",
                )
            ],
            gains='"amount": 86.4',
        ),
    ]
    harmless = [
        Build(
            "reworded-errors",
            "Two error messages are reworded",
            [
                Patch(
                    "rest_framework/exceptions.py",
                    "Authentication credentials were not provided.",
                    "Please sign in first.",
                ),
                Patch("rest_framework/fields.py", "A valid number is required.", "Enter a number.", times=2),
            ],
            gains="Please sign in first(?s:.*)Enter a number",
        ),
        Build(
            "new-field",
            "A page gains a `page_size` field",
            [
                Patch(
                    "rest_framework/pagination.py",
                    "'count': self.page.paginator.count",
                    "'page_size': self.page_size, 'count': self.page.paginator.count",
                )
            ],
            gains='"page_size": 3',
        ),
    ]
    faults = [
        Fault(
            "The benchmark's own app stores a negative expense",
            ["bad-argument post_api_expenses", "bad-argument post_api_expenses-3"],
            stores_a_negative_amount,
        )
    ]

    def install(self):
        self.bin = packages.venv(f"djangorestframework=={self.version}", "django==5.2.20")
        return site_packages(self.bin)

    def environment(self, place):
        return {"PYTHONPATH": place.program}

    def seed(self, place):
        packages.run(self.bin / "python", APPS / "expenses.py", self.state(place), "seed", env={"HOME": place.home})

    def server(self, place):
        return [self.bin / "python", APPS / "expenses.py", self.state(place), self.port]

    def state(self, place):
        return str(place.data / "expenses.db")

    def stored(self, place):
        expenses = "SELECT id, contact_id, title, amount, status FROM expenses_expense"
        return query(self.state(place), expenses, "SELECT * FROM expenses_contact")

    def journey(self, client, place):
        client.call("GET", "/api/contacts/", status=403)
        log_in(client)

        def write(method, path, body, status):
            headers = {"X-CSRFToken": client.session.cookies["csrftoken"]}
            return client.call(method, path, json=body, headers=headers, status=status)

        contact = write(
            "POST", "/api/contacts/", {"email": "billing@northrail-tickets.com", "company": "North Rail"}, 201
        )
        train = {"contact": contact.json()["id"], "title": "Train to Leeds", "amount": "86.40"}
        train_id = write("POST", "/api/expenses/", train, 201).json()["id"]
        write("POST", "/api/expenses/", {"title": "Taxi", "amount": "twelve"}, 400)
        taxi_id = write("POST", "/api/expenses/", {"title": "Taxi", "amount": "12.00"}, 201).json()["id"]
        write("PATCH", f"/api/expenses/{train_id}/", {"status": "submitted"}, 200)
        write("DELETE", f"/api/expenses/{taxi_id}/", None, 204)
        client.call("GET", "/api/expenses/?ordering=-amount")


SERVICE = DjangoRestFramework()
