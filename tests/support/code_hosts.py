"""GitHub's issue comments and GitLab's notes, as their REST documentation describes them."""

import json
from urllib.parse import parse_qs, urlsplit

TOKEN = "the-token-of-the-ci"


class CodeHost:
    """Give it to `harness.parts.receiver`. `faults` are answered first, each to one write."""

    def __init__(self):
        self.comments, self.faults = [], []

    def add(self, body, author):
        self.comments.append({"id": len(self.comments) + 1, "body": body, self.AUTHOR: author})
        return self.comments[-1]

    def __call__(self, request):
        address = urlsplit(request.path)
        if request.headers["authorization"] != f"Bearer {TOKEN}":
            return 401, {}, {"message": "Bad credentials"}
        if (request.method, address.path) == ("GET", "/user"):
            return self.USER
        if (request.method, address.path) == ("GET", self.LIST):
            query = {key: int(value) for key, (value,) in parse_qs(address.query).items()}
            size, page = min(query.get("per_page", 20), 100), query.get("page", 1)
            following = f'<http://{request.headers["host"]}{self.LIST}?page={page + 1}>; rel="next"'
            headers = {"Link": following} if page * size < len(self.comments) else {}
            return 200, headers, self.comments[(page - 1) * size : page * size]
        body = json.loads(request.body)["body"]
        fault = self.faults.pop(0) if self.faults else None
        if fault and fault[0]:
            return fault
        if len(body) > self.MOST:
            return 422, {}, {"message": "Body is too long"}
        folder, _, number = address.path.rpartition("/")
        if (request.method, address.path) == ("POST", self.LIST):
            comment = self.add(body, self.ME)
            return fault or (201, {}, comment)
        if (request.method, folder) == self.EDIT:
            self.comments[int(number) - 1]["body"] = body
            return 200, {}, self.comments[int(number) - 1]
        return 404, {}, {"message": "Not Found"}


class GitHub(CodeHost):
    LIST, EDIT = "/repos/o/r/issues/7/comments", ("PATCH", "/repos/o/r/issues/comments")
    AUTHOR, MOST = "user", 65_536
    USER = (403, {}, {"message": "Resource not accessible by integration"})

    def __init__(self):
        super().__init__()
        self.ME = {"id": 1, "type": "Bot"}

    def variables(self, url, folder):
        (folder / "event.json").write_text(json.dumps({"pull_request": {"number": 7}}))
        event = {"GITHUB_EVENT_PATH": str(folder / "event.json"), "GITHUB_REPOSITORY": "o/r"}
        return event | {"GITHUB_API_URL": url, "GITHUB_TOKEN": TOKEN}


class GitLab(CodeHost):
    LIST = "/projects/3/merge_requests/7/notes"
    EDIT, AUTHOR, MOST = ("PUT", LIST), "author", 1_000_000
    USER = (200, {}, {"id": 1})

    def __init__(self):
        super().__init__()
        self.ME = {"id": 1}

    def variables(self, url, folder):
        request = {"CI_MERGE_REQUEST_IID": "7", "CI_MERGE_REQUEST_PROJECT_ID": "3"}
        return request | {"CI_API_V4_URL": url, "GITLAB_TOKEN": TOKEN}
