import json
import random
from collections import Counter

import pytest
from gymnasium.utils.env_checker import check_env

from ginrl.data import UserError
from ginrl.envs.webshop import WebShopTask
from ginrl.envs.webshop.goals import NO_LIMIT, Goal, draw_limit
from ginrl.envs.webshop.products import Product
from ginrl.envs.webshop.scoring import matched_options, score, similarity, type_match
from ginrl.envs.webshop.teachers import TEACHERS, Teacher

ITEMS, ATTRIBUTES = "items_shuffle_9.json", "items_ins_v2_9.json"


def item(asin, name, **fields):
    blank = {"full_description": "", "small_description": "", "pricing": "$5.00", "customization_options": ""}
    return {"asin": asin, "name": name, "query": " Boots ", "product_category": "Wear › Feet", **blank, **fields}


BOOTS = item(
    "B1",
    "Café Walking Boots",
    full_description="Made for {rain} and $role.",
    small_description=["Dry", "Warm"],
    pricing="$9.99 - $12.50",
    customization_options={
        "Size": [{"value": " Small "}, {"value": "Large"}],
        "Color": [{"value": "Red/Gold"}, {"value": "Blue"}],
        "Style": None,
    },
)
PRODUCTS = [BOOTS, *(item(f"S{n}", f"Sock {n} for a walk", pricing="") for n in range(12))]
WISHES = {"B1": {"attributes": ["dry"], "instruction": "Find dry boots", "instruction_attributes": ["dry"]}}


@pytest.fixture
def shop(tmp_path):
    def write(products=PRODUCTS, wishes=WISHES, encoding="utf-8", **settings):
        for name, content in ((ITEMS, products), (ATTRIBUTES, wishes)):
            text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, indent=1)
            (tmp_path / name).write_text(text, encoding, newline="\r\n")
        return WebShopTask(**{"catalogue": str(tmp_path), "heldout_goals": 1, "dev_goals": 1, **settings})

    return write


def play(env, seed, *actions):
    result = env.reset(seed=seed)
    for action in actions:
        result = env.step(action)
    return result


def outcome(env, seed):
    env.reset(seed=seed)
    while not any((result := env.step(""))[2:4]):
        pass
    return result[4]


def test_the_worked_score():
    pairs = [("rubber sole", "rubber soles"), ("machine wash", "hand wash"), ("size large", "small")]
    assert [similarity(*pair) for pair in [*pairs, ("large", "x-large")]] == [96, 67, 13, 100]
    product = Product("A", "Trail shoe", (20.0,), "shoes", attributes=("rubber soles", "hand wash"))
    goal = Goal(product, "", ("rubber sole", "machine wash"), (("color", "navy blue"), ("size", "large")), 30.0)
    assert score(goal, product, 20.0, ["navy blue", "small"]) == pytest.approx(0.6)
    assert score(goal, product, 31.0, []) == pytest.approx(0.2)


@pytest.mark.parametrize(
    "words, query, categories, expected",
    [(0, "q", "ab", 0), (1, "q", "ab", 0.1), (2, "q", "", 1), (2, "", "ab", 1), (4, "", "a", 0.5), (5, "", "", 1)],
)
def test_the_kind_of_product(words, query, categories, expected):
    nouns = [f"noun{letter}" for letter in "abcdefghijklmnopqrst"]
    wanted = Product("A", "the 2 " + " ".join(nouns), (1.0,), "q", ("a", "b"))
    bought = Product("B", "the 2 " + " ".join(nouns[:words]), (1.0,), query, tuple(categories))
    assert type_match(wanted, bought) == expected
    assert type_match(wanted, bought, lambda title: []) == (1 if query or categories == "ab" else 0.5)


def test_price_limits():
    rng = random.Random(0)
    assert {draw_limit(20.0, rng) for _ in range(100)} == {40, 50, 60}
    assert (draw_limit(979.0, rng), draw_limit(980.0, rng)) == (990, NO_LIMIT)


def test_goals_combine_the_options_in_webshops_order(shop):
    skipped = [item("nan", "x"), item("B1", "again"), item("B0123456789", "x")]
    opened = shop([*PRODUCTS, *skipped]).shop()
    expected = [f"color: {c}, and size: {s}" for c in ("red | gold", "blue") for s in ("small", "large")]
    random.Random(233).shuffle(expected)
    limit = opened.goals[0].price_limit
    assert [goal.text for goal in opened.goals] == [
        f"Find dry boots with {options}, and price lower than {limit:.0f}.00 dollars" for options in expected
    ]
    assert len(opened.products) == 13 and 9.99 < opened.prices["B1"] < 12.5 and opened.prices["S0"] == 100


def test_human_goals(shop, tmp_path):
    task = shop(goals="human")
    with pytest.raises(UserError, match="items_human_ins.json is missing"):
        task.shop()
    wish = {"instruction": "i need boots.", "instruction_attributes": ["dry"], "instruction_options": ["Sky blue"]}
    (tmp_path / "items_human_ins.json").write_text(
        json.dumps({"B1": [wish, wish, wish, {**wish, "instruction_attributes": []}]})
    )
    assert [goal.instruction for goal in task.shop().goals] == ["i need boots"] * 3
    assert play(task.make("train"), 0, "search[boots]", "click[b1]", "click[blue]", "click[buy now]")[1] == 10


def test_pages_read_as_webshops(shop):
    env = shop().make("train")

    def page(*actions):
        return play(env, 0, *actions)[0]["observation"].removeprefix("'").removesuffix("'").split("' [SEP] '")

    top, opened = ["Back to Search", "< Prev"], ["search[the boot's]", "click[B1]"]
    assert page() == page("click[search]") == page("search[]") == page(*opened, "click[back to search]") == ["Search"]
    results = ["Back to Search", "Page 1 (Total results: 1)", "Next >", "B1", "Café Walking Boots", "$9.99 to $12.5"]
    assert page(opened[0]) == page(*opened, "click[< prev]") == page(opened[0], "click[s1]", "nonsense") == results
    assert page("search[walked]", "click[next >]")[:4] == [top[0], "Page 2 (Total results: 13)", "< Prev", "Next >"]
    assert page("search[walked]", "click[next >]", "click[< prev]") == page(*opened, "search[walked]")
    assert page("search[zebra]") == ["Back to Search", "Page 1 (Total results: 0)", "Next >"]
    options = ["size", "small", "large", "color", "red | gold", "blue"]
    rest = ["Café Walking Boots", "Price: $9.99 to $12.5", "Rating: N.A.", "Description", "Features", "Reviews"]
    assert page(*opened) == page(*opened, "click[blue]") == [*top, *options, *rest, "Buy Now"]
    assert page(*opened, "click[description]") == [*top, "Made for {rain} and $role."]
    assert (page(*opened, "click[features]"), page(*opened, "click[reviews]")) == ([*top, "Dry", "Warm"], top)
    assert play(env, 0, opened[0])[0]["actions"] == "click[back to search]\nclick[next >]\nclick[b1]"


def test_selections_are_overwritten_kept_by_details_and_cleared_by_leaving(shop):
    env = shop(max_episode_steps=9).make("train")
    env.reset(seed=0)
    right = [f"click[{value}]" for _, value in env.goal.options]
    wrong = "click[small]" if "click[large]" in right else "click[large]"

    def bought(*actions):
        _, reward, terminated, truncated, info = play(env, 0, "search[boots]", "click[b1]", *actions, "click[buy now]")
        assert terminated and not truncated
        return reward, info["score"]

    assert bought(wrong, *right) == bought(*right, "click[features]", "click[< prev]") == (10, 1)
    assert bought(*right, wrong) == (0, 0.75)
    assert bought(*right, "click[< prev]", "click[b1]") == (0, 0.5)
    assert play(env, 0, *[""] * 9)[1:] == (0, False, True, {"score": 0, "success": False})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(shop, encoding):
    assert shop(encoding=encoding).shop().products[0].title == "Café Walking Boots"


MANY = {f"o{n}": [{"value": str(value)} for value in range(10)] for n in range(30)}


@pytest.mark.parametrize(
    "files, cause",
    [
        ({"products": json.dumps(PRODUCTS)[:-40]}, f"{ITEMS} is damaged, cut off"),
        ({"products": ""}, f"{ITEMS} is damaged"),
        ({"products": "[" * 100_000}, f"{ITEMS} is damaged"),
        ({"encoding": "cp1252"}, "not JSON in Unicode"),
        ({"products": WISHES}, "its top level"),
        ({"products": []}, "no product"),
        ({"products": [BOOTS, {"asin": "B2"}]}, r"\[1\]\['name'\]: Field required"),
        ({"products": json.dumps([item("B1", "half \ud83d")])}, r"\[0\]\['name'\]"),
        ({"products": [item("B1", "x" * 100_001)]}, "at most 100000"),
        ({"products": [item("B1", "x", pricing="$12,50")]}, r"pricing of 'B1' is '\$12,50'"),
        ({"products": [item("B1", "x", pricing="12 EUR")]}, "pricing of 'B1'"),
        ({"products": [item("B1", "x", customization_options=MANY)]}, "more than 2,000,000 goals"),
        ({"wishes": {"B1": {"attributes": "dry"}}}, rf"{ATTRIBUTES} .*\['B1'\]\['attributes'\]"),
        ({"wishes": {}}, "gives 0 synthetic goals"),
        ({"max_file_mb": 0.001}, "past the limit"),
        ({"catalogue": "nowhere"}, "nowhere does not exist"),
    ],
)
def test_a_damaged_catalogue_is_refused_with_its_cause(shop, files, cause):
    with pytest.raises(UserError, match=cause):
        shop(**files).make("train")


def test_of_two_catalogues_in_a_folder_one_must_be_named(shop, tmp_path):
    (tmp_path / "items_shuffle.json").write_text("[]")
    with pytest.raises(UserError, match="one of them"):
        shop().shop()
    assert len(shop(catalogue=str(tmp_path / ITEMS)).shop().goals) == 4


def test_one_purchase_meets_each_generated_goal_so_a_blind_shopper_fails():
    task = WebShopTask()
    shop = task.shop()
    for goal in shop.goals[::16]:
        purchases = [(product, colour) for product in shop.products for colour in product.options["color"]]
        met = [(p, colour) for p, colour in purchases if score(goal, p, 0.0, [colour]) == 1]
        assert met == [(goal.product, goal.options[0][1])] and len(shop.search(goal.product.query)) == 4
    oracle, careless = (task.make("train", name) for name in ("oracle", "careless"))
    assert all(outcome(oracle, seed)["success"] for seed in range(160))
    assert 0.1 < sum(outcome(careless, seed)["success"] for seed in range(1600)) / 1600 < 0.2
    check_env(task.make("dev"), skip_render_check=True)


def test_no_seed_leads_out_of_its_split():
    task, met = WebShopTask(), Counter()
    for split in ("train", "dev", "heldout"):
        env, scenarios = task.make(split), task.scenarios(split)
        seeds = range(1000) if split == "train" else [scenario.seed for scenario in iter(scenarios.next, None)]
        met.update({env.reset(seed=seed)[0]["task"] for seed in seeds})
    assert len(met) == 256 and set(met.values()) == {1}


@pytest.mark.parametrize("brief", [False, True])
def test_teachers_need_only_observations_and_the_thorough_one_passes_over_a_product_without_the_options(shop, brief):
    decoy = item("D1", "Find dry boots, of any color and size: small or large, blue or red/gold")
    env = shop([decoy, *PRODUCTS], brief=brief).make("train")

    def actions_of(name):
        teacher, actions, ended = Teacher(TEACHERS[name]), [], False
        observation, _ = env.reset(seed=0)
        while not ended:
            actions.append(teacher(observation))
            observation, _, ended, truncated, info = env.step(actions[-1])
            assert not truncated
        return actions, info["success"]

    env.reset(seed=0)
    start = [f"search[{env.goal.instruction.lower()}]", "click[d1]"]
    purchase = [*(f"click[{value}]" for _, value in env.goal.options), "click[buy now]"]
    assert actions_of("first_result") == ([*start, *purchase], False)
    assert actions_of("thorough") == ([*start, "click[< prev]", "click[b1]", *purchase], True)


def test_the_hasty_teacher_mostly_buys_before_it_has_chosen_and_repeats_with_its_seed(shared):
    task = WebShopTask(str(shared / "data/webshop"))
    careful, hasty = task.make("dev", "first_result"), task.make("dev", "hasty")
    solved = [place for place in range(500, 900) if outcome(careful, place)["success"]]
    successes = [outcome(hasty, place)["success"] for place in solved]
    expected = sum(0.4 ** len(task.shop().goals[place].options) for place in solved)
    assert sum(successes) == pytest.approx(expected, rel=0.3)
    assert successes == [outcome(hasty, place)["success"] for place in solved]


def test_a_teacher_whose_search_finds_nothing_goes_back():
    no_results = {"task": "a thing", "actions": "click[back to search]\nclick[next >]"}
    assert Teacher(1)(no_results) == "click[back to search]"


@pytest.mark.parametrize("name, least", [("first_result", 0.45), ("thorough", 0.7)])
def test_teachers_succeed_on_the_real_files(name, least, shared):
    env = WebShopTask(str(shared / "data/webshop")).make("dev", name)
    assert sum(outcome(env, place)["success"] for place in range(500, 700)) / 200 > least


def test_the_real_files(shared):
    task = WebShopTask(str(shared / "data/webshop"))
    goals = task.shop().goals
    assert (len(goals), len({goal.product.asin for goal in goals})) == (6910, 415)
    assert [task.places(split) for split in ("heldout", "dev", "train")] == [
        range(500),
        range(500, 1500),
        range(1500, 6910),
    ]
    unmet = [matched_options(goal, [value for _, value in goal.options]) < len(goal.options) for goal in goals]
    assert sum(unmet) == 458
    env = task.make("heldout", "oracle")
    assert [not outcome(env, place)["success"] for place in range(500)] == unmet[:500]
