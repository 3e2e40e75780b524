//! Parses the Python expressions in which an archive states its sizes and guards.

use torchscope_torch::{Result, bail};

use crate::scalar::{Function, Scalar};

/// Parsing, evaluating and freeing an expression all recurse.
const MOST_DEPTH: usize = 200;

#[derive(Debug, PartialEq)]
pub(super) enum Expression {
    Number(Scalar),
    Text(String),
    Name(String),
    /// `owner.name`
    Attribute(Box<Self>, String),
    /// `owner[key]`
    Item(Box<Self>, Box<Self>),
    /// Without its keyword arguments.
    Call(Box<Self>, Vec<Self>),
    /// An operator, as its function.
    Apply(Function, Vec<Self>),
    /// `then if condition else otherwise`, in the order of evaluation. `and` and `or` become this.
    If(Box<[Self; 3]>),
}

/// How tightly each operator binds, with the name of its function. Longer spellings come first.
#[rustfmt::skip]
const BINARY: &[(&str, u8, &str)] = &[
    ("**", 11, "pow"), ("//", 9, "floordiv"), ("<<", 7, "lshift"), (">>", 7, "rshift"),
    ("==", 3, "eq"), ("!=", 3, "ne"), ("<=", 3, "le"), (">=", 3, "ge"), ("<", 3, "lt"), (">", 3, "gt"),
    ("*", 9, "mul"), ("/", 9, "truediv"), ("%", 9, "mod"), ("+", 8, "add"), ("-", 8, "sub"),
    ("&", 6, "and_"), ("^", 5, "xor"), ("|", 4, "or_"),
];
const OR: u8 = 1;
const AND: u8 = 2;
const COMPARISON: u8 = 3;
const SIGN: u8 = 10;

impl Expression {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text };
        match parser.expression(0, MOST_DEPTH).filter(|_| parser.rest.trim().is_empty()) {
            Some(expression) => Ok(expression),
            None => bail!(
                Load,
                "the expression {text:.200} is malformed, or nests more than {MOST_DEPTH} deep."
            ),
        }
    }

    /// The text of a name such as `math.floor`.
    pub fn dotted_name(&self) -> Option<String> {
        match self {
            Self::Name(name) => Some(name.clone()),
            Self::Attribute(owner, name) => Some(format!("{}.{name}", owner.dotted_name()?)),
            _ => None,
        }
    }

    fn apply(function: &str, operands: Vec<Self>) -> Option<Self> {
        Some(Self::Apply(Function::named(function)?, operands))
    }
}

/// Each method takes the depth that is left, and gives `None` for anything malformed.
struct Parser<'t> {
    rest: &'t str,
}

impl<'t> Parser<'t> {
    /// Reads on while operators bind at least as tightly as `least`.
    fn expression(&mut self, least: u8, mut depth: usize) -> Option<Expression> {
        let constant = |flag| Expression::Number(Scalar::Bool(flag));
        let mut left = self.operand(depth.checked_sub(1)?)?;
        loop {
            depth = depth.checked_sub(1)?;
            self.rest = self.rest.trim_start();
            let operator = BINARY.iter().find(|(symbol, ..)| self.rest.starts_with(symbol));
            left = if let Some(&(symbol, power, function)) =
                operator.filter(|found| found.1 >= least)
            {
                self.symbol(symbol);
                let right =
                    self.expression(if symbol == "**" { SIGN } else { power + 1 }, depth)?;
                Expression::apply(function, vec![left, right])?
            } else if least <= AND && self.keyword("and") {
                Expression::If(Box::new([left, self.expression(AND + 1, depth)?, constant(false)]))
            } else if least <= OR && self.keyword("or") {
                Expression::If(Box::new([left, constant(true), self.expression(OR + 1, depth)?]))
            } else if least == 0 && self.keyword("if") {
                let condition = self.expression(OR, depth).filter(|_| self.keyword("else"))?;
                Expression::If(Box::new([condition, left, self.expression(0, depth)?]))
            } else {
                return Some(left);
            };
        }
    }

    fn operand(&mut self, mut depth: usize) -> Option<Expression> {
        if self.keyword("not") {
            return Expression::apply("not", vec![self.expression(COMPARISON, depth)?]);
        }
        if self.symbol("-") {
            return Expression::apply("neg", vec![self.expression(SIGN, depth)?]);
        }
        let mut operand = self.atom(depth)?;
        loop {
            depth = depth.checked_sub(1)?;
            operand = if self.symbol(".") {
                Expression::Attribute(operand.into(), self.word()?.into())
            } else if self.symbol("[") {
                let key = self.expression(0, depth).filter(|_| self.symbol("]"))?;
                Expression::Item(operand.into(), key.into())
            } else if self.symbol("(") {
                Expression::Call(operand.into(), self.arguments(depth)?)
            } else {
                return Some(operand);
            };
        }
    }

    fn atom(&mut self, depth: usize) -> Option<Expression> {
        if self.symbol("(") {
            return self.expression(0, depth).filter(|_| self.symbol(")"));
        }
        if let Some(quote) = ["'", "\""].into_iter().find(|quote| self.symbol(quote)) {
            let text;
            (text, self.rest) = self.rest.split_once(quote)?;
            return Some(Expression::Text(text.into()));
        }
        if self.rest.starts_with(|first: char| first.is_ascii_digit()) {
            return self.number().map(Expression::Number);
        }
        Some(match self.word()? {
            "True" => Expression::Number(Scalar::Bool(true)),
            "False" => Expression::Number(Scalar::Bool(false)),
            name => Expression::Name(name.into()),
        })
    }

    fn number(&mut self) -> Option<Scalar> {
        let mut previous = ' ';
        let text = self.take_while(|next| {
            let is_exponents_sign =
                std::mem::replace(&mut previous, next) == 'e' && "+-".contains(next);
            next.is_ascii_digit() || ".e".contains(next) || is_exponents_sign
        });
        text.parse().map(Scalar::Int).or_else(|_| text.parse().map(Scalar::Float)).ok()
    }

    /// Reads up to and including the closing parenthesis.
    fn arguments(&mut self, depth: usize) -> Option<Vec<Expression>> {
        let mut arguments = Vec::new();
        while !self.symbol(")") {
            let argument = self.expression(0, depth)?;
            if self.symbol("=") {
                self.expression(0, depth)?;
            } else {
                arguments.push(argument);
            }
            self.symbol(",");
        }
        Some(arguments)
    }

    fn symbol(&mut self, symbol: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        let before = self.rest;
        let is_next = self.word() == Some(keyword);
        if !is_next {
            self.rest = before;
        }
        is_next
    }

    fn word(&mut self) -> Option<&'t str> {
        self.rest = self.rest.trim_start();
        Some(self.take_while(|next| next.is_alphanumeric() || next == '_'))
            .filter(|word| !word.is_empty())
    }

    fn take_while(&mut self, mut is_part: impl FnMut(char) -> bool) -> &'t str {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.find(|next| !is_part(next)).unwrap_or(self.rest.len()));
        taken
    }
}
