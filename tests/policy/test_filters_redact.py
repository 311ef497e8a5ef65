"""What the built-in `redact` finds, and what it leaves alone."""

import json
import random
import re
from pathlib import Path

import pytest

CARD, OTHER, MARK = "4111111111111111", "5555555555554444", "[redacted]"
BOTH = 'kinds = ["card", "credential"]'
TOOLS = [{"name": "fetch"}]


def redact(settings):
    return f"[policies.redact.settings]\n{settings}\n"


@pytest.fixture
def answered(serve):
    """Makes a function from a tool's answer, as JSON text, to the value that the code gets."""

    def start(settings=BOTH):
        client = serve(redact(f"{settings}\noutcome = false"))

        def through(text):
            run = client.start("execute", code="await fetch()", tools=TOOLS)
            call = json.dumps(client.receive()["id"])
            client.write(f'{{"jsonrpc":"2.0","id":{call},"result":{text}}}'.encode())
            through.outcome = client.wait(run)
            return through.outcome.get("result")

        return through

    return start


def test_it_passes_its_cases(codeward):
    folder = Path(__file__).parents[2] / "policies/redact"
    done = codeward("policy", "test", folder, "--require-coverage")
    assert done.returncode == 0, done.stdout + done.stderr


def test_card_numbers_in_their_usual_forms(answered):
    through = answered()
    cards = [CARD, "4111 1111 1111 1111", "4111-1111-1111-1111", "3782 822463 10005"]
    cards += ["4222222222222", "2223003122003222", "6011 0009 9013 9424", "3056 930902 5904"]
    cards += ["6205 5000 0000 0000 004", "4111\u00a01111\u00a01111\u00a01111"]
    for around in ["{}", "a{}z", "paid with {}.", "12 {} 12/27", "x,{},1", "é{}é", "no. 7-{}"]:
        found = through(json.dumps([around.format(card) for card in cards]))
        assert found == [around.format(MARK)] * len(cards)
    assert through(f"[{CARD}, -{CARD}, {CARD}.0, 7]") == [MARK, MARK, MARK, 7]
    [finding] = through.outcome["findings"]
    assert (finding["policy"], finding["rule"], finding["enforced"]) == ("redact", "card", True)
    assert finding["message"] == "changed the answer of `fetch`: it held a card number"


def test_other_numbers_and_words_stay(answered):
    through = answered()
    plain = ["4111111111111112", f"{CARD}0000", 1700000000004, "20240102153007", f"0.{CARD}"]
    plain += [f"ab{CARD}cdef0123abcdef", "41111111-1111-1111-a111-111111111111", " ".join(CARD)]
    plain += ["task-management-and-planning-tool", "https://example.org:8080/a@b", "\\" * 500]
    plain += ["Bearer of bad news", 0.4111111111111111, 2**80, "C:\\users\\x41\\u12"]
    assert through(json.dumps(plain)) == plain
    assert through.outcome["findings"] == []


def test_credentials(answered):
    through = answered()
    key = "PRIVATE KEY-----"
    whole = ["AKIA" + "A1" * 8, "ghp_" + "a1" * 18, "github_pat_" + "a_1" * 20, "npm_" + "b" * 36]
    whole += ["glpat-" + "c" * 20, "xoxb-" + "12-ab" * 5, "sk_live_" + "d" * 24, "AIza" + "e" * 35]
    whole += ["sk-proj-" + "f_" * 30, "eyJhbGciOiJ9.eyJzdWIiOiIxIn0.c2ln-_x"]
    whole += [f"-----BEGIN RSA {key}\nDEK-Info: AES-128-CBC,0A\n\nMII+/=\n-----END RSA {key}"]
    assert through(json.dumps([f"({it})" for it in whole])) == [f"({MARK})"] * len(whole)
    assert through.outcome["findings"][0]["rule"] == "credential"
    parts = {
        "Bearer " + "g" * 30: f"Bearer {MARK}",
        "Authorization: Basic dXNlcjpwYXNz": f"Authorization: Basic {MARK}",
        "postgres://app:hunter2@db/x": f"postgres://{MARK}@db/x",
        f"-----BEGIN {key}\nMIIcut": MARK,
    }
    assert through(json.dumps(list(parts))) == list(parts.values())
    assert answered('kinds = ["card"]')(json.dumps(whole)) == whole


def test_keys_that_redact_alike_keep_their_entries(answered):
    through = answered()
    value = {CARD: 1, OTHER: {CARD: 2}, MARK: 3, f"{MARK} (2)": 4}
    kept = {f"{MARK} (3)": 1, f"{MARK} (4)": {MARK: 2}, MARK: 3, f"{MARK} (2)": 4}
    assert through(json.dumps(value)) == kept
    assert json.loads(through(json.dumps(json.dumps(value)))) == kept


def test_patterns_match_as_each_would_alone(answered):
    patterns = [r"ab{2}", r"ab{4,}c?", r"\b\d{3}\b", r"[a-c]+@\w+", r"^c.é", r"(?i)É1$", r"b.*?1"]
    patterns += [r"1{2}[ab]{12}", r"c c", r"@@"]
    through, chance = answered(f"patterns = {json.dumps(patterns)}"), random.Random(1)
    pieces = ["a", "b", "b" * 20, "c", "1", "11", " ", "@", "é", "ab" * 20]
    texts = ["".join(chance.choices(pieces, k=chance.randrange(12))) for _ in range(3000)]

    def expected(text):
        compiled = [re.compile(it.replace("(?i)É", "[Éé]"), re.ASCII) for it in patterns]
        out, done = "", 0
        for start, end in sorted(found.span() for it in compiled for found in it.finditer(text)):
            out += text[done:start] + MARK * (start >= done)
            done = max(done, end)
        return out + text[done:]

    assert dict(zip(texts, through(json.dumps(texts)), strict=True)) == {
        text: expected(text) for text in texts
    }
    assert through(json.dumps("c" * 3_000_000 + " @@")) == "c" * 3_000_000 + f" {MARK}"


def test_a_match_across_values_of_json_in_text_is_hidden(answered):
    through = answered("""patterns = ['"pin": \\d+']""")
    assert through(json.dumps('{"pin": 1234, "a": 1}')) == f'{{{MARK}, "a": 1}}'


def test_text_that_is_escaped_too_deeply_is_refused(answered):
    through = answered()
    assert through(json.dumps("\\" + "u005c" * 10 + "u0034" + CARD[1:])) == MARK
    assert through(json.dumps("\\" + "u005c" * 20 + "u0034" + CARD[1:])) is None
    assert "escaped more than 16 times" in through.outcome["error"]["message"]


@pytest.mark.parametrize(
    "settings, said",
    [
        ("patterns = ['a', 'secret(']", "`patterns`, number 2: column 7: unclosed group"),
        (r"patterns = ['\d+(?=a)']", "number 1: column 4: look-around"),
        ("patterns = ['a*']", "number 1: it matches empty text"),
        ("patterns = ['[ab]*a[ab]{30}']", "number 1: it is too complex"),
        ("kinds = ['cards']", "`kinds`: unknown variant `cards`, expected `card` or `credential`"),
        ("kinds = []", "it would hide nothing"),
    ],
)
def test_bad_settings_are_refused_with_their_place(codeward, tmp_path, settings, said):
    (config := tmp_path / "codeward.toml").write_text(redact(settings))
    done = codeward("check", "-c", "1", "--config", config)
    assert done.returncode == 2 and said in done.stderr


class Planter:
    """Makes JSON text with card numbers in it, and the value that should be left of it."""

    def __init__(self, seed):
        self.chance, self.planted = random.Random(seed), 0

    def card(self):
        self.planted += 1
        start, length = self.chance.choice(
            [("4", 16), ("4", 13), ("51", 16), ("37", 15), ("62", 19)]
        )
        body = start + "".join(self.chance.choices("0123456789", k=length - len(start) - 1))
        doubled = [int(digit) * (2 - at % 2) for at, digit in enumerate(reversed(body))]
        return body + str(-sum(it // 10 + it % 10 for it in doubled) % 10)

    def text(self):
        def filler():
            return "".join(self.chance.choices('gz é😀"/\n\t{:', k=self.chance.randrange(6)))

        before, after = filler(), filler()
        if self.chance.random() < 0.4:
            return before + after, before + after
        card = self.chance.choice(["", " ", "-"]).join(re.findall(".{1,4}", self.card()))
        return before + card + after, before + MARK + after

    def quoted(self, text):
        def spelt(character):
            if self.chance.random() < 0.8:
                return json.dumps(character, ensure_ascii=False)[1:-1]
            units = re.findall("....", character.encode("utf-16-be").hex())
            return "".join("\\u" + self.chance.choice([it, it.upper()]) for it in units)

        return '"' + "".join(map(spelt, text)) + '"'

    def value(self, depth):
        form = self.chance.choice("tnp" + "lloj" * (depth > 0))
        if form == "t":
            text, left = self.text()
            return self.quoted(text), left
        if form in "np":
            return (self.card(), MARK) if form == "n" else ("-2.5e3", -2500.0)
        texts, values = zip(*(self.value(depth - 1) for _ in range(3)), strict=True)
        if form == "o":
            members = (f"{self.quoted(self.card())} : {text}" for text in texts)
            keys = [MARK, f"{MARK} (2)", f"{MARK} (3)"]
            return "{" + ",".join(members) + "}", dict(zip(keys, values, strict=True))
        listed = f"[{', '.join(texts)}]"
        if form == "j":
            return f'{{"json":{self.quoted(listed)}}}', {"json": list(values)}
        return listed, list(values)


def test_planted_cards_go_and_all_else_stays(answered):
    def read(value):
        return {"json": json.loads(value["json"], object_hook=read)} if "json" in value else value

    through, planter = answered(), Planter(seed=1)
    for _ in range(200):
        text, expected = planter.value(depth=4)
        assert json.loads(json.dumps(through(text)), object_hook=read) == expected, text
    assert planter.planted > 1000
