"""The chat page in a real browser, against the real server and a real model."""

import base64
import random
import re

import pytest
from chat_page import Page, chromium
from clients_support import SMOLVLM, picture
from selenium.webdriver.common.keys import Keys
from served import serve, wait_until, with_template

# Having said the user's text twice, the model says it a third time.
PARROT = """{% for turn in range(3) %}<|im_start|>user
Say it again.<|im_end|>
<|im_start|>assistant
{% if not loop.last %}{{ messages[-1].content }}<|im_end|>
{% endif %}{% endfor %}"""
CONTINUER = "{{ messages[-1].content }}"
CONTEXT = 512


def counting(last):
    return "".join(f"{number}, " for number in range(1, last + 1)).strip()


@pytest.fixture(scope="module")
def server(nybble, saved_smollm2, tmp_path_factory):
    parrot = with_template(saved_smollm2, PARROT, tmp_path_factory.mktemp("parrot"))
    continuer = with_template(saved_smollm2, CONTINUER, tmp_path_factory.mktemp("continuer"))
    models = f"smol={saved_smollm2}", f"parrot={parrot}", f"continuer={continuer}"
    with serve(nybble, *models, "--context", CONTEXT) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, server):
    page = Page(browser, server.url)
    page.shown("#model")
    page.set(temperature=0)
    yield page
    assert not [line for line in page.complaints() if "status of 400" not in line]


def test_a_conversation_with_its_settings_device_and_speed(page, server):
    assert [option.text for option in page.all("#model option")] == ["smol", "parrot", "continuer"]
    page.set(system="Answer in one sentence.")
    first = page.ask("What is the capital of France?").text
    assert "Paris" in first
    facts = " ".join(span.text for span in page.all(".facts span"))
    assert re.fullmatch(r"smol CPU \d+\.\d tokens/s \d+ tokens first in \d+\.\d\d s", facts)
    assert "Rome" in page.ask("And of Italy?").text
    assert all(each["url"].startswith((f"{server.url}/", "data:")) for each in page.requests())

    page.ask("And of Spain?")
    sent = page.last_chat()
    assert sent["temperature"] == 0
    assert [message["content"] for message in sent["messages"][:3]] == [
        "Answer in one sentence.",
        "What is the capital of France?",
        first,
    ]

    page.shown("#new-chat").click()
    assert not page.all(".turn")
    page.browser.refresh()
    page.shown("#model")
    assert page.all("#system")[0].get_property("value") == "Answer in one sentence."


def test_a_reply_with_a_script_is_shown_as_text(page, server):
    attack = '<script>document.title="owned"</script> <img src=x onerror=alert(1)> **bold**'
    page.choose("parrot")
    answer = page.ask(attack)
    assert answer.text == attack.replace("**", "")
    assert [node.tag_name for node in page.all(".answer *")] == ["p", "strong"]
    assert page.shown(".question").text == attack
    assert page.browser.title == "Nybble"
    assert f"{server.url}/x" not in [each["url"] for each in page.requests()]


def test_the_policy_is_a_second_guard(page, server):
    script = "try { document.body.innerHTML = '<b>x</b>' } catch (error) { return error.message }"
    assert "TrustedHTML" in page.browser.execute_script(script)
    script = "new Image().src = arguments[0]"
    page.browser.execute_script(script, f"{server.url}/picture.png")
    wait_until(lambda: any("img-src" in line for line in page.complaints()))


def test_reasoning_is_folded_away(page):
    page.choose("parrot")
    assert page.ask("<think>Two and two.</think>It is four.").text == "It is four."
    assert page.shown(".reasoning").text == "Reasoning"
    page.shown(".reasoning summary").send_keys(Keys.ENTER)
    assert page.shown(".reasoning").text == "Reasoning\nTwo and two."


@pytest.mark.parametrize("by", ["key", "button"])
def test_a_reply_streams_and_stops(page, server, by):
    page.choose("continuer")
    page.send(counting(6))
    wait_until(lambda: "8" in page.shown(".turn").text)
    assert page.all(".turn[aria-busy=true]")
    if by == "key":
        page.press(Keys.ESCAPE)
    else:
        page.shown("#stop").click()
    assert "stopped" in page.shown(".turn[aria-busy=false] .facts").text
    assert page.shown(".answer").text.strip().startswith("7, 8")
    assert page.browser.switch_to.active_element == page.shown("#prompt")
    page.shown("#send")


def test_a_full_context_drops_old_turns_and_says_so(page):
    page.choose("continuer")
    page.ask(counting(121))
    assert page.shown(".notice").text == "The reply was cut off where the context ends."
    page.choose("smol")
    assert "Paris" in page.ask("What is the capital of France?").text
    assert "did not see the first turn." in page.shown(".notice").text
    assert len(page.all(".turn.dropped")) == 1


def test_a_refused_message_is_explained_and_kept(page):
    page.send(counting(200))
    assert str(CONTEXT) in page.shown("#problem").text
    assert page.shown("#prompt").get_property("value") == counting(200)
    assert not page.all(".turn")


def test_the_keyboard_reaches_every_control(page):
    page.shown("#prompt").send_keys("one", Keys.SHIFT, Keys.ENTER, Keys.NULL, "two")
    assert page.shown("#prompt").get_property("value") == "one\ntwo"
    page.shown("#model").send_keys("")
    visited = []
    for _ in range(5):
        page.press(Keys.TAB)
        visited.append(page.browser.switch_to.active_element.get_property("id"))
    assert visited == ["new-chat", "show-settings", "scroller", "prompt", "send"]


def test_the_key_is_asked_for_and_a_lost_server_is_reported(nybble, browser, saved_smollm2):
    with serve(nybble, saved_smollm2, key="sesame") as server:
        page = Page(browser, server.url)
        page.shown("#key").send_keys("wröng 猫", Keys.ENTER)
        assert "refused" in page.shown("#key-problem").text
        page.press("sesame", Keys.ENTER)
        page.shown("#model")
        browser.refresh()
        page.shown("#model")
        page.set(temperature=0)
        assert "Paris" in page.ask("What is the capital of France?").text
    page.send("Still there?")
    assert "cannot be reached" in page.shown("#problem").text
    assert page.shown("#prompt").get_property("value") == "Still there?"


def render(page, texts):
    """For each text its markup, and the names of its elements and attributes."""
    script = """
        const { renderMarkdown } = await import("./markdown.js");
        return arguments[0].map((text) => {
          const box = document.createElement("div");
          box.append(...renderMarkdown(text));
          const nodes = [...box.querySelectorAll("*")];
          const names = nodes.flatMap((node) => [node.localName, ...node.getAttributeNames()]);
          return { html: box.innerHTML, text: box.textContent, names: [...new Set(names)],
                   links: [...box.querySelectorAll("a")].map((link) => link.href) };
        });"""
    return page.browser.execute_script(script, texts)


MARKDOWN = {
    "a *b* **c *d*** ~~e~~": "<p>a <em>b</em> <strong>c <em>d</em></strong> <del>e</del></p>",
    "`<f> *g*`": "<p><code>&lt;f&gt; *g*</code></p>",
    r"snake_case_name 2*3*4 a * b \*c\* \(x\)": r"<p>snake_case_name 2*3*4 a * b *c* \(x\)</p>",
    "**unfinished `too": "<p>**unfinished `too</p>",
    "# Title\ntext\n\n---\n> so": "<h3>Title</h3><p>text</p><hr><blockquote><p>so</p></blockquote>",
    "3. a\n  - b\n\n4. c": "<ol><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>",
    "```c\nif (a < b)\n\n  *p = *q;": (
        "<figure><figcaption><span>c</span><button>Copy</button></figcaption>"
        "<pre><code>if (a &lt; b)\n\n  *p = *q;</code></pre></figure>"
    ),
    "| a | b |\n|---|--:|\n| 1 | x\\|y |": (
        "<table><tr><th>a</th><th>b</th></tr><tr><td>1</td><td>x|y</td></tr></table>"
    ),
    "[a](https://a.invalid/b_(c)), http://b.invalid.": "<p><a>a</a>, <a>http://b.invalid</a>.</p>",
    "![cat](https://a.invalid/cat.png)": "<p><a>cat</a></p>",
    "[a](javascript:alert(1))": "<p>[a](javascript:alert(1))</p>",
    "[b](data:text/html,x) [c](/v1/models)": "<p>[b](data:text/html,x) [c](/v1/models)</p>",
}


def test_markdown(page):
    rendered = render(page, list(MARKDOWN))
    without_attributes = [re.sub(r"<(\w+) [^>]*>", r"<\1>", each["html"]) for each in rendered]
    assert without_attributes == list(MARKDOWN.values())


def test_any_text_renders_safely_and_keeps_its_words(page):
    marks = ["*", "**", "_", "~~", "`", "```", "\n", "\n\n", " ", "  ", "> ", "- ", "# ", "|", "\\"]
    marks += ["\n|-|-|\n", "[", "]", "![a](javascript:b)", "[a](http://a.invalid)", "<script>"]
    marks += ["<img src=x onerror=y>", "http://a.invalid/", '"', "猫"]
    draw = random.Random(9)
    texts = ["".join(draw.choices(marks, k=40)) for _ in range(300)]
    texts += [mark * 3000 + "猫" for mark in ("> ", "- ", "*a ", "[", "[a](", "` ``", "http://(")]
    texts.append("*a " * 3000 + "b* " * 3000)
    allowed = {
        *("p", "em", "strong", "del", "code", "pre", "figure", "figcaption", "span", "button"),
        *("a", "ul", "ol", "li", "blockquote", "hr", "h3", "h4", "h5", "h6", "table", "tr"),
        *("th", "td", "class", "type", "aria-label", "tabindex", "href", "title", "target", "rel"),
    }
    for text, rendered in zip(texts, render(page, texts), strict=True):
        assert set(rendered["names"]) <= allowed, text
        assert all(link.startswith("http://") for link in rendered["links"]), text
        assert rendered["text"].count("猫") == text.count("猫"), text


def hand_over(page, how, name, content):
    """Pastes or drops a file."""
    script = """
        const [how, name, bytes] = arguments;
        const data = new DataTransfer();
        const type = `image/${name.split(".").pop()}`;
        const content = Uint8Array.from(atob(bytes), (c) => c.charCodeAt(0));
        data.items.add(new File([content], name, { type }));
        document.getElementById("prompt").dispatchEvent(how === "paste"
          ? new ClipboardEvent(how, { clipboardData: data, bubbles: true })
          : new DragEvent(how, { dataTransfer: data, bubbles: true }));"""
    page.browser.execute_script(script, how, name, base64.b64encode(content).decode())


def test_a_model_without_vision_refuses_an_image(page):
    hand_over(page, "drop", "red.png", picture("red"))
    assert page.shown("#problem").text == "This model does not take images."
    assert not page.all("#attachments li")


@pytest.mark.slow
def test_images_are_picked_pasted_and_dropped(nybble, browser, tmp_path):
    with serve(nybble, SMOLVLM, "--image-tokens", 64) as server:
        page = Page(browser, server.url)
        page.shown("#attach")
        page.set(temperature=0)
        hand_over(page, "drop", "broken.png", b"not a picture")
        assert "broken.png" in page.shown("#problem").text

        (tmp_path / "green.png").write_bytes(picture("green"))
        page.all("#files")[0].send_keys(str(tmp_path / "green.png"))
        hand_over(page, "paste", "blue.png", picture("blue", size=(4096, 100)))
        hand_over(page, "drop", "red.gif", picture("red", "GIF"))  # the server reads no GIF
        wait_until(lambda: len(page.all("#attachments img")) == 3)
        assert page.shown("img[alt='blue.png']").get_property("naturalWidth") == 2048
        page.shown("[aria-label='Remove green.png']").click()
        page.shown("[aria-label='Remove blue.png']").click()

        assert "red" in page.ask("What colour is this? Answer in one word.").text.lower()
        assert [image.get_property("alt") for image in page.all("img")] == ["red.gif"]
        assert not page.complaints()
