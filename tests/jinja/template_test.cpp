#include "jinja/template.h"

#include <gtest/gtest.h>

#include <random>
#include <string>

#include "jinja/marks.h"

namespace nybble::text::jinja {
namespace {

constexpr Limits kSmall = {.steps = 200'000, .text_bytes = 100'000, .memory_bytes = 2'000'000};

// `u` is a user's string.
std::string render(const std::string& source, std::string_view user = "") {
  const auto variables = [&] {
    return Entries{{Value::string("u"), Value::string(Text(user, true))}};
  };
  return show_marks(Template(source, "t.jinja").render(variables, kSmall));
}

testing::AssertionResult fails(const std::string& source, std::string_view part) {
  return fails_with(part, [&] { render(source); });
}

std::string times(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

// Applies `step` to ns.x `count` times.
std::string iterated(const std::string& start, const std::string& step, int count) {
  return "{% set ns = namespace(x=" + start + ") %}{% for i in range(" + std::to_string(count) +
         ") %}{% set ns.x = " + step + " %}{% endfor %}";
}

TEST(Provenance, FollowsJoiningAndCutting) {
  EXPECT_EQ(render("{{ '<a>' + u + '<b>' ~ u }}", "<a>"), "<a>«<a>»<b>«<a>»");
  EXPECT_EQ(render("{{ ('ab' + u + 'cd')[1:-1] }}", "é"), "b«é»c");
  EXPECT_EQ(render("{{ ('ab' + u)[::-1] }}|{{ u[1] }}", "xé"), "«éx»ba|«é»");
  EXPECT_EQ(render("{{ (' a' + u) | trim }}", " x \n"), "a« x»");
  EXPECT_EQ(render("{{ ('a' + u + 'b').split(',') | join(';') }}", "x,y"), "a«x»;«y»b");
  EXPECT_EQ(render("{{ (u + '-') * 2 }}{{ u.join('ab') }}", "x"), "«x»-«x»-a«x»b");
  EXPECT_EQ(render("{{ u.partition(',') | join }}", "x,y"), "«x,y»");
  EXPECT_EQ(render("{{ u | indent(2) }}", "x\ny"), "«x»\n  «y»");
}

TEST(Provenance, FollowsRewriting) {
  EXPECT_EQ(render("{{ u.replace('<img>', '<|image|>') }}", "a<img>b"), "«a»<|image|>«b»");
  EXPECT_EQ(render("{{ '<s>X</s>' | replace('X', u) }}", "</s>"), "<s>«</s>»</s>");
  EXPECT_EQ(render("{{ ('a' + u) | upper }}{{ u | e }}", "ß<"), "A«SS<ß&lt;»");
  EXPECT_EQ(render("{{ {u: [u, 1]} | tojson }}", "\"\n"), R"({"«\"\n»": ["«\"\n»", 1]})");
  EXPECT_EQ(render("{{ [u, 'a'] }}", "\t"), R"(['«\t»', 'a'])");
  EXPECT_EQ(render("{{ '<{}>{x:>3}'.format(u, x=u) }}{{ '<%s>' % u }}", "x"), "<«x»>  «x»<«x»>");
  EXPECT_EQ(render("{{ u.format('a') }}{{ strftime_now(u) }}", "<{}>"), "«<»a«><{}>»");
}

TEST(Provenance, FollowsMacrosAndBlocks) {
  EXPECT_EQ(render("{% macro m(x) %}<{{ x }}>{% endmacro %}{{ m(m(u)) }}", "x"), "<<«x»>>");
  EXPECT_EQ(render("{% set b | trim %} a{{ u }} {% endset %}{{ b }}", "x"), "a«x»");
}

TEST(Errors, NameTheLineAndTheCause) {
  EXPECT_TRUE(fails("a\n\n{{ x.y }}", "t.jinja, line 3: 'x' is undefined"));
  EXPECT_TRUE(fails("\r\n{{ raise_exception('no ' ~ 1) }}", "line 2: no 1"));
  EXPECT_TRUE(fails("{% macro m() %}\n{{ 1 + 'a' }}{% endmacro %}\n{{ m() }}",
                    "line 2: cannot apply '+' to int and str"));
  EXPECT_TRUE(fails("\n{% if u %}\n", "the tag on line 2 has no 'endif'"));
  EXPECT_TRUE(fails("\n{{ u \n\n", "line 2: a tag is never closed"));
  EXPECT_TRUE(fails("{{ [].append(1) }}", "'append' would change a list"));
}

TEST(Errors, RefuseWhatIsUnsupportedByName) {
  EXPECT_TRUE(fails("\n{% include 'x' %}", "line 2: the tag 'include' is not supported"));
  EXPECT_TRUE(fails("\n{{ u | urlize }}", "line 2: the filter 'urlize' is not supported"));
  EXPECT_TRUE(fails("{{ u.encode() }}", "the method 'encode' is not supported"));
  EXPECT_TRUE(fails("{% for x in u recursive %}{% endfor %}", "'recursive' loop is not supported"));
  EXPECT_TRUE(fails("{{ 2 ** 64 }}", "more than 64 bits is not supported"));
}

TEST(Limits, BoundTheSource) {
  EXPECT_TRUE(fails(std::string(kMaxSourceBytes + 1, 'a'), "limit of 1 MB"));
  for (const char* opener : {"(", "[", "not ", "-", "f(", "1 if 1 else "}) {
    EXPECT_TRUE(fails("{{ " + times(opener, 5000) + "1 }}", "nests deeper")) << opener;
  }
  EXPECT_TRUE(fails(times("{% if 1 %}", 5000), "nests deeper"));
  for (const char* link : {"+1", ".a", "|d", "()", " or 1", " if 1"}) {
    EXPECT_TRUE(fails("{{ u" + times(link, 5000) + " }}", "chained operators")) << link;
  }
  EXPECT_EQ(render("{{ 0" + times("+1", 200) + " }}"), "200");
  EXPECT_EQ(render("{% if 0 %}" + times("{% elif 0 %}", 2000) + "{% else %}a{% endif %}"), "a");
}

TEST(Limits, BoundRecursion) {
  EXPECT_TRUE(fails("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nests deeper"));
  EXPECT_TRUE(fails("{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "nests deeper"));
  EXPECT_TRUE(fails("{{ 'a' | map(*['map'] * 200) }}", "nests deeper"));
  for (const char* step : {"[ns.x]", "{'a': ns.x}", "[ns.x].index", "joiner(ns.x)"}) {
    EXPECT_TRUE(fails(iterated("1", step, 1000), "nests deeper")) << step;
  }
}

TEST(Limits, BoundTimeAndMemory) {
  EXPECT_TRUE(fails("{{ range(100001) }}", "limit of 100000 items"));
  EXPECT_TRUE(fails("{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}",
                    "limit of 200000 steps"));
  EXPECT_TRUE(fails("{{ 'a' * 9000 + 'b' in 'a' * 30000 }}", "steps"));
  EXPECT_TRUE(fails(iterated("'a'", "ns.x + ns.x", 64), "limit of 100000 bytes"));
  EXPECT_TRUE(fails(iterated("[1]", "ns.x + ns.x", 64), "bytes of memory"));
  EXPECT_TRUE(fails(iterated("1", "[ns.x, ns.x]", 64) + "{{ ns.x }}", "limit"));
  for (const char* huge : {"'a' * n", "[1] * n", "'a'.center(n)", "'a' | indent(n)",
                           "[1] | tojson(indent=n)", "('%0' ~ n ~ 'd') % 1", "[1] | batch(n, 0)"}) {
    EXPECT_TRUE(fails(std::string("{% set n = 2 ** 62 %}{{ ") + huge + " }}", "limit")) << huge;
  }
}

TEST(Limits, CountOnlyTheMemoryStillInUse) {
  EXPECT_EQ(render("{% set s = 'a' * 10000 %}" + iterated("1", "s + 'b'", 300) + "ok"), "ok");
}

// LeakSanitizer checks the rest.
TEST(Limits, FreeCycles) {
  EXPECT_EQ(render("{% set ns = namespace() %}{% set ns.me = [ns] %}"
                   "{% for i in [ns] %}{% macro m() %}{{ loop.index }}{% endmacro %}"
                   "{% set ns.m = m %}{% set ns.loop = loop %}{% endfor %}{{ ns.me[0].m() }}"),
            "1");
}

TEST(Template, EitherRendersOrReportsDamagedSource) {
  const std::string whole =
      "{%- macro m(a, b='\\u00e9') %}{{ a ~ b }}{% endmacro -%}{# c #}{% raw %}{{{% endraw %}"
      "{% for k, v in {'a': [1.5e1, u[::-1]]}.items() if k is string %}{{ m(v | tojson(indent=1)) "
      "}}"
      "{{ '%5s' % k.split()[0] }}{{ '{:^4}'.format(7 // 2) }}{% else %}x{% endfor %}";
  std::mt19937 random(1);
  int rendered = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string source = whole;
    source.replace(random() % source.size(), random() % 3,
                   whole.substr(random() % whole.size(), random() % 3));
    if (trial % 5 == 0) source.resize(random() % source.size());
    try {
      render(source, "aé");
      ++rendered;
    } catch (const Error& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("t.jinja, line 1: ")) << error.what();
    }
  }
  EXPECT_GT(rendered, 300);
}

}  // namespace
}  // namespace nybble::text::jinja
