"""The word lists behind every guess. Words are in lower case, and the words of a phrase are joined by `_`."""

from itertools import product


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _phrases(first: str, second: str) -> frozenset[str]:
    return frozenset(f"{one}_{other}" for one, other in product(first.split(), second.split()))


# Ids, by how a key ends. See `names.IdLikelihood`.
CERTAIN_IDS = (
    _words("id uid uuid guid ref reference token nonce etag e_tag hash sha digest cursor seq serial pnr locator")
    | _words("rev revision confirmation pid inode rowid pk")
    | _phrases("idempotency request api", "key")
    | _phrases("booking confirmation access tracking", "code")
    | _phrases("order booking confirmation ticket invoice tracking receipt issue reservation", "no num number")
)
LIKELY_IDS = _words("no nr num number pin otp handle ticket receipt id2 id3")
POSSIBLE_IDS = _words("code key")
# These say that a value is an id, but not what it is the id of.
ID_SUFFIXES = _words("id id2 id3 uid uuid ref reference number no nr num key code pk")
RANDOM = _words("salt pin otp secret seed")
# The caller invents a new value for each request.
SINGLE_USE = (
    _words("idempot dedup nonce")
    | _phrases("request correlation trace", "id key token")
    | _phrases("client", "token ref request")
)
# An argument with such a name takes the id of anything.
RELATIONS = _words("parent target source related other original resource entity object")
GENERIC_ROWS = _words("item row record entry text content body output value node edge")
# The fields that pick a row out of a list, best first.
ROW_KEYS = ("key", "sku", r"ref\w*", "code", "slug", "path", "name", "number")
ROW_LABELS = ("name", "title", "label", "slug", "sku", "subject", "key", "text", "description", "type", "kind")

# Times.
TIMES = _words(
    "at ts time atime ctime mtime timestamp now created updated modified accessed expires expiry expires_in"
    " uptime elapsed took latency ms ns"
)

# Amounts, each list wider than the one before.
MONEY = _words("price cost amount cents fee tax due usd eur gbp")
AMOUNTS = MONEY | _words("total paid charge charged quantity qty")
QUANTITIES = AMOUNTS | _words("count size limit balance sum priority level year page")

# Numbers that earlier runs move.
_LEVELS = _words("balance remaining left stock available seq sequence position")
RUNNING = _LEVELS | _words("number no index version revision")
COUNTERS = RUNNING | _words("count counter n num next size")

# The value is one of a few. Under a key of the second list, it may be an id instead.
ENUMS = _words("status state type kind currency priority stage phase")
ENUMS_OR_IDS = _words("action event role")

# Verbs in the names of tools.
LOOKUP_VERBS = _words("get list read search find show view fetch query describe lookup look")
READ_VERBS = LOOKUP_VERBS | _words("status count stats log diff")
CREATE_VERBS = _words("create add new make insert register put post")
CHANGE_VERBS = _words("set update delete mark")
DELETE_VERBS = _words("delete remove destroy drop purge erase")
CANCEL_VERBS = _words("cancel void revoke terminate")
# These do not name a thing.
FILLERS = (
    LOOKUP_VERBS
    | (CREATE_VERBS - {"post"})
    | _words("update set delete remove patch by for to the a all with where and or")
    | _words("api v1 v2 data result structured created added is was")
)
