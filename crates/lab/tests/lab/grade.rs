use proptest::prelude::*;
use terminator_lab::grade::{agree, final_answer, is_correct, same};

#[test]
fn the_final_answer_is_found() {
    for (reply, answer) in [
        (r"First \boxed{1}, but then $\boxed{\frac{1}{2}}$.", Some(r"\frac{1}{2}")),
        (
            r"So $\boxed{3}$, $\boxed{5}$ and $\boxed{7}$",
            Some(r"\boxed{3}$, $\boxed{5}$ and $\boxed{7}"),
        ),
        ("So the answer is 3.5. That is all", Some("3.5")),
        ("It follows at once.\n\n**Answer:** (C)\nMore", Some("(C)")),
        ("She has eighteen of them.\n#### 18", Some("18")),
        (" 42\n", Some("42")),
        ("**Final Answer:**\n\n\\[\nx = 42\n\\]\nDone", Some("x = 42")),
        ("The answer is as follows:\n42", None),
        ("Answer:\n```python\nprint(42)\n```", None),
        ("I fear that the answer isn't known", None),
        (r"The answer is \boxed{12", None),
        (r"Put it within \boxed{}", None),
        ("", None),
    ] {
        assert_eq!(final_answer(reply), answer, "{reply}");
    }
}

#[test]
fn one_answer_has_many_spellings() {
    for spellings in [
        &["0.5", ".50", "1/2", r"\frac12", r"\dfrac{2}{4}", "2^{-1}", r"50\%", "x = 1/2"][..],
        &["10080", "10,080", r"10,\!080", "10{,}080", r"\$10,080.00", r"1.008 \times 10^4"],
        &["73", "073", r"73^\circ", r"73 \text{ square cm}^2", "73 apples", "73."],
        &[r"5 \text{ m}", "5", "5.0 Metres", r"5\,\mathrm{m}", "5 meter"],
        &[r"15\mbox{ cm}^2", "15 square centimeters", "15 sq cm", "15 cm²", r"15 \mathrm{cm^{2}}"],
        &["60 mph", "60 miles per hour", r"60 \text{ mi/h}", r"60 \text{ mi}/\text{h}"],
        &["2 ft", "2 feet"],
        &[r"3 + 4\mathrm{i}", "3+4i"],
        &[r"1\frac{4}{5}", "1.8", "9/5"],
        &["0.333333", r"\frac{1}{3}"],
        &[r"8\pi", r"8 \pi", r"\pi \cdot 8", "8π"],
        &[r"11(1 + \sqrt{5})", r"11 \sqrt5 + 11", r"11+\sqrt{605}"],
        &["(a+5)(b+2)", "ab + 2a + 5b + 10"],
        &["3 - 4i", "-4i + 3"],
        &[r"\cot x", r"\frac{\cos x}{\sin x}"],
        &["y = 2x + 3", "2x - y + 3 = 0"],
        &["B", "(B)", r"\text{(B)}", "B) Paris", "b"],
        &[r"\text{East}", "east"],
        &["1, -2", "-2,1", r"\{1, -2\}", "x = 1 or x = -2", r"\boxed{1} and \boxed{-2}"],
        &[r"1 \pm \sqrt{2}", r"1-\sqrt2, 1+\sqrt2"],
        &[r"\left( 3, \frac{\pi}{2} \right)", r"(3, \pi/2)"],
        &["(1, 5]", r"1 < x \le 5", r"x \in (1,5]", r"5 \geq x > 1"],
        &[r"(-\infty, 2) \cup (3, \infty)", r"(3,+\infty)\cup(-\infty,2)"],
        &[r"\begin{pmatrix} 1/5 \\ -2 \end{pmatrix}", r"\begin{bmatrix}0.2\\-2\end{bmatrix}"],
        &["4210_{5}", "4210_5", "4210"],
    ] {
        for other in spellings {
            assert!(
                same(spellings[0], other) && same(other, spellings[0]),
                "{spellings:?}: {other}"
            );
        }
    }
}

#[test]
fn near_misses_differ() {
    for (first, second) in [
        ("8", r"8 \pi"),
        ("5", "-5"),
        ("5", "5 million"),
        ("5 cm", "5 km"),
        (r"5 \text{ cm}", r"5 \text{ m}"),
        (r"5 \text{ ms}", r"5 \text{ m}"),
        ("5 cm", "5 cm^2"),
        ("5 m/s", "5 s/m"),
        (r"20^\circ\text{C}", r"20^\circ\text{F}"),
        ("3 km north", "3 km south"),
        ("3", "3 or more"),
        ("5", "5 m"),
        ("5", r"5 \mathbf{v}"),
        ("0.33", "1/3"),
        ("0.0000001", "0"),
        ("12345678901234567890", "12345678901234567891"),
        ("1, 234", "1234"),
        ("x + 1", "y + 1"),
        ("east", "seat"),
        ("A", "(B)"),
        ("(1, 2)", "(2, 1)"),
        ("(1, 5]", "[1, 5]"),
        ("x < 5", "x > 5"),
        ("1, 2", "1, 2, 3"),
        ("1", "1, 2"),
        ("x = 1", "y = 1"),
        ("101_2", "101_3"),
        (r"\begin{pmatrix} 1 & 2 \end{pmatrix}", r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}"),
        ("1/0", "2/0"),
    ] {
        assert!(!same(first, second) && !same(second, first), "{first} and {second}");
    }
}

#[test]
fn a_reply_has_changed_if_its_list_has_another_order() {
    assert!(agree(r"\boxed{1, 2.0}", r"So \boxed{1,2}"));
    assert!(!agree(r"\boxed{1, 2}", r"\boxed{2, 1}"));
    assert!(agree(r"\boxed{\{1, 2\}}", r"\boxed{\{2, 1\}}"));
    assert!(!agree(r"\boxed{1}", "I could not work that out in time"));
}

#[test]
fn a_gold_answer_may_be_a_worked_solution() {
    for gold in ["72", "She sold 48/2 = 24 more.\n#### 72", r"So it is $\boxed{72}$."] {
        assert!(is_correct(r"\boxed{72}", gold) && !is_correct(r"\boxed{24}", gold), "{gold}");
    }
}

#[test]
fn deep_nesting_ends() {
    for (open, close) in [("(", ")"), ("{", "}"), (r"\{1,", r"\}"), (r"\sqrt", ""), ("x=(1,", ")")]
    {
        for depth in [70, 290, 100_000] {
            let nested = |core| format!("{}{core}{}", open.repeat(depth), close.repeat(depth));
            assert!(!same(&nested("0"), &nested("3")), "{open} {depth}");
        }
    }
}

fn soup() -> impl Strategy<Value = String> {
    let parts =
        r"\frac \sqrt \boxed{ \text{ \{ \} { } ( ) [ ] ^ _ ! % , = < \le \pm - / . 1 20 x é π e";
    let parts: Vec<_> = parts.split(' ').chain([" ", "answer is "]).collect();
    prop::collection::vec(prop::sample::select(parts), 0..12).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn any_text_compares_the_same_both_ways(first in soup(), second in soup()) {
        prop_assert!(agree(&first, &first));
        prop_assert_eq!(same(&first, &second), same(&second, &first));
    }

    #[test]
    fn fractions_are_equal_when_their_cross_products_are(
        [a, b, c, d] in prop::array::uniform4(1..12),
    ) {
        prop_assert_eq!(same(&format!(r"\frac{{{a}}}{{{b}}}"), &format!("{c}/{d}")), a * d == b * c);
    }
}
