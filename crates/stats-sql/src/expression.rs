//! Turns an expression into a function of a row, so that a mistake is found even when the table is empty.

use std::cmp::Ordering;

use sqlparser::ast::{
    self, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget, UnaryOperator,
};

use crate::refusal::Refusal;
use crate::tables::{Columns, SCHEMA};
use crate::value::{Kind, Value, is_like};

/// Drivers choose their features by it.
pub(crate) const VERSION: &str = "8.4.0-holdup";

type Evaluate = Box<dyn Fn(&[Value]) -> Value>;

pub(crate) struct Formula {
    pub(crate) kind: Kind,
    /// Whether it is a literal or a variable, and so the same in every row.
    pub(crate) is_constant: bool,
    evaluate: Evaluate,
}

impl Formula {
    pub(crate) fn of(expr: &Expr, columns: Columns) -> Result<Self, Refusal> {
        let of = |expr| Self::of(expr, columns);
        Ok(match expr {
            Expr::Identifier(name) if name.value.starts_with("@@") => Self::constant(variable(&name.value)),
            Expr::Identifier(name) => Self::named(&name.value, columns)?,
            Expr::CompoundIdentifier(parts) => match &parts[..] {
                [scope, name] if scope.value.starts_with("@@") => Self::constant(variable(&name.value)),
                _ => return Err(Refusal::unsupported(expr)),
            },
            Expr::Value(literal) => Self::constant(literal_value(&literal.value)?),
            Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => of(inner)?,
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                Self::constant(Value::Number(0.0)).arithmetic(of(expr)?, |zero, number| zero - number)
            }
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => of(expr)?.negated_if(true),
            Expr::IsNull(inner) | Expr::IsNotNull(inner) => {
                let inner = of(inner)?;
                Self::test(move |row| Some(inner.at(row) == Value::Null)).negated_if(matches!(expr, Expr::IsNotNull(_)))
            }
            Expr::BinaryOp { left, op, right } => of(left)?.binary(op, of(right)?)?,
            Expr::Between { expr, negated, low, high } => {
                let (value, low, high) = (of(expr)?, of(low)?, of(high)?);
                let is_between = move |row: &[Value]| {
                    let value = value.at(row);
                    let limits = [low.at(row).compare(&value), value.compare(&high.at(row))];
                    any(limits.map(|order| order.map(Ordering::is_gt))).map(|is_outside| !is_outside)
                };
                Self::test(is_between).negated_if(*negated)
            }
            Expr::In { expr, target: InTarget::List(list), negated, global: false } => {
                let (value, list) = (of(expr)?, list.iter().map(of).collect::<Result<Vec<_>, _>>()?);
                let is_listed = move |row: &[Value]| {
                    let value = value.at(row);
                    any(list.iter().map(|item| value.compare(&item.at(row)).map(Ordering::is_eq)))
                };
                Self::test(is_listed).negated_if(*negated)
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char: None } => {
                let (text, pattern) = (of(expr)?, of(pattern)?);
                // Matching can take the product of the two lengths, and only literals are long.
                let is_constant = text.is_constant && pattern.is_constant;
                let like = Self::test(move |row| Some(is_like(&text.at(row).text()?, &pattern.at(row).text()?)));
                if is_constant { Self::constant(like.at(&[])) } else { like }.negated_if(*negated)
            }
            Expr::Function(function) => Self::call(function, columns)?,
            _ => return Err(Refusal::unsupported(expr)),
        })
    }

    pub(crate) fn named(name: &str, columns: Columns) -> Result<Self, Refusal> {
        let index = columns.iter().position(|(column, _)| column.eq_ignore_ascii_case(name));
        let index = index.ok_or_else(|| Refusal::UnknownColumn(name.to_owned()))?;
        Ok(Self::new(columns[index].1, move |row| row[index].clone()))
    }

    pub(crate) fn at(&self, row: &[Value]) -> Value {
        (self.evaluate)(row)
    }

    fn new(kind: Kind, evaluate: impl Fn(&[Value]) -> Value + 'static) -> Self {
        Self { kind, is_constant: false, evaluate: Box::new(evaluate) }
    }

    fn constant(value: Value) -> Self {
        let kind = match value {
            Value::Number(number) if number.fract() == 0.0 => Kind::Integer,
            Value::Number(_) => Kind::Real,
            _ => Kind::Text,
        };
        Self { is_constant: true, ..Self::new(kind, move |_| value.clone()) }
    }

    fn test(holds: impl Fn(&[Value]) -> Option<bool> + 'static) -> Self {
        Self::new(Kind::Integer, move |row| Value::of_truth(holds(row)))
    }

    fn negated_if(self, negated: bool) -> Self {
        if negated { Self::test(move |row| self.at(row).truth().map(|truth| !truth)) } else { self }
    }

    fn binary(self, operator: &BinaryOperator, right: Self) -> Result<Self, Refusal> {
        let accepts: fn(Ordering) -> bool = match operator {
            BinaryOperator::Eq => Ordering::is_eq,
            BinaryOperator::NotEq => Ordering::is_ne,
            BinaryOperator::Lt => Ordering::is_lt,
            BinaryOperator::LtEq => Ordering::is_le,
            BinaryOperator::Gt => Ordering::is_gt,
            BinaryOperator::GtEq => Ordering::is_ge,
            BinaryOperator::Or => return Ok(self.or(right)),
            BinaryOperator::And => return Ok(self.negated_if(true).or(right.negated_if(true)).negated_if(true)),
            BinaryOperator::Plus => return Ok(self.arithmetic(right, |a, b| a + b)),
            BinaryOperator::Minus => return Ok(self.arithmetic(right, |a, b| a - b)),
            BinaryOperator::Multiply => return Ok(self.arithmetic(right, |a, b| a * b)),
            BinaryOperator::Divide => return Ok(Self { kind: Kind::Real, ..self.arithmetic(right, |a, b| a / b) }),
            _ => return Err(Refusal::unsupported(format_args!("the operator {operator}"))),
        };
        Ok(Self::test(move |row| self.at(row).compare(&right.at(row)).map(accepts)))
    }

    fn or(self, right: Self) -> Self {
        Self::test(move |row| any([self.at(row).truth(), right.at(row).truth()]))
    }

    fn arithmetic(self, right: Self, operation: fn(f64, f64) -> f64) -> Self {
        let kind = if (self.kind, right.kind) == (Kind::Integer, Kind::Integer) { Kind::Integer } else { Kind::Real };
        let operands = move |row: &[Value]| self.at(row).number().zip(right.at(row).number());
        Self::new(kind, move |row| Value::of_number(operands(row).map(|(left, right)| operation(left, right))))
    }

    fn call(function: &Function, columns: Columns) -> Result<Self, Refusal> {
        let unsupported = || Refusal::unsupported(function);
        let arguments = match &function.args {
            FunctionArguments::List(list) if function.over.is_none() => &list.args[..],
            FunctionArguments::None => &[],
            _ => return Err(unsupported()),
        };
        let argument = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Self::of(expr, columns),
            _ => Err(unsupported()),
        };
        // A negative power of ten is not exact.
        let round = |number: f64, digits: f64| match 10f64.powf(digits.round().abs()) {
            scale if digits < 0.0 => (number / scale).round() * scale,
            scale => (number * scale).round() / scale,
        };
        match (&*function.name.to_string().to_ascii_lowercase(), arguments) {
            ("round", [number]) => Ok(argument(number)?.arithmetic(Self::constant(Value::Number(0.0)), round)),
            ("round", [number, digits]) => Ok(argument(number)?.arithmetic(argument(digits)?, round)),
            ("database" | "schema", []) => Ok(Self::constant(SCHEMA.into())),
            ("version", []) => Ok(Self::constant(VERSION.into())),
            ("user" | "current_user", []) => Ok(Self::constant("anyone@localhost".into())),
            _ => Err(unsupported()),
        }
    }
}

/// SQL's `OR`, in which `None` is unknown.
fn any(truths: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(false);
    for truth in truths {
        match truth {
            Some(true) => return Some(true),
            Some(false) => {}
            None => result = None,
        }
    }
    result
}

fn literal_value(literal: &ast::Value) -> Result<Value, Refusal> {
    match literal {
        ast::Value::Number(digits, _) => Ok(Value::of_number(digits.parse().ok())),
        ast::Value::SingleQuotedString(text) | ast::Value::DoubleQuotedString(text) => Ok(text.as_str().into()),
        ast::Value::Boolean(truth) => Ok(Value::of_truth(Some(*truth))),
        ast::Value::Null => Ok(Value::Null),
        _ => Err(Refusal::unsupported(literal)),
    }
}

/// What shells and drivers ask as they connect.
fn variable(name: &str) -> Value {
    match &*name.trim_start_matches('@').to_ascii_lowercase() {
        "version" => VERSION.into(),
        "version_comment" => "holdup statistics".into(),
        "max_allowed_packet" => Value::Number(f64::from(64 << 20)),
        "wait_timeout" => Value::Number(crate::guard::IDLE_LIMIT.as_secs_f64()),
        name if name.starts_with("character_set_") => "utf8mb4".into(),
        _ => Value::Null,
    }
}
