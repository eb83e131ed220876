//! Reads a statement, within limits, and answers it.

use sqlparser::ast::{ShowStatementFilter, ShowStatementFilterPosition, ShowStatementOptions, Statement};
use sqlparser::dialect::MySqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::refusal::Refusal;
use crate::select;
use crate::server::Source;
use crate::tables::{SCHEMA, TABLES, Table};
use crate::value::{Kind, Rows, Value, is_like};

/// This bounds the depth of the tree, which is walked by recursion.
const MAX_TOKENS: usize = 500;

/// The parser tries some forms twice at each level of parentheses.
const MAX_NESTING: usize = 10;

/// Returns `None` for a statement that has no result.
pub(crate) fn answer(sql: &str, source: &Source) -> Result<Option<Rows>, Refusal> {
    let syntax = |error: &dyn std::error::Error| Refusal::Syntax(format!("{:.200}", error.to_string()));
    let mut tokens = Tokenizer::new(&MySqlDialect {}, sql).tokenize_with_location().map_err(|error| syntax(&error))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    check_size(tokens.iter().map(|token| &token.token))?;

    // Drivers send these by themselves, and there is nothing here for them to change.
    let harmless = [Keyword::SET, Keyword::USE, Keyword::BEGIN, Keyword::START, Keyword::COMMIT, Keyword::ROLLBACK];
    if matches!(tokens.first().map(|token| &token.token), Some(Token::Word(word)) if harmless.contains(&word.keyword)) {
        return Ok(None);
    }
    let mut parser = Parser::new(&MySqlDialect {}).with_tokens_with_locations(tokens);
    let statements = parser.parse_statements().map_err(|error| syntax(&error))?;
    let [statement] = &statements[..] else { return Err(Refusal::Syntax("send one statement at a time".into())) };
    Ok(Some(match statement {
        Statement::Query(query) => select::run(query, source)?,
        Statement::ShowTables { show_options, .. } => {
            list(&[&format!("Tables_in_{SCHEMA}")], TABLES.iter().map(|table| vec![table.name]), Some(show_options))?
        }
        Statement::ShowDatabases { show_options, .. } => list(&["Database"], [vec![SCHEMA]], Some(show_options))?,
        Statement::ExplainTable { table_name, .. } => describe(&table_name.to_string(), None)?,
        Statement::ShowColumns { show_options, .. } => {
            let table = show_options.show_in.as_ref().and_then(|within| within.parent_name.as_ref());
            describe(&table.map(ToString::to_string).unwrap_or_default(), Some(show_options))?
        }
        _ => return Err(Refusal::unsupported("this statement")),
    }))
}

fn check_size<'a>(tokens: impl ExactSizeIterator<Item = &'a Token>) -> Result<(), Refusal> {
    if tokens.len() > MAX_TOKENS {
        return Err(Refusal::TooLarge(MAX_TOKENS, "words and symbols"));
    }
    let mut depth = 0usize;
    for token in tokens {
        depth = (depth + usize::from(*token == Token::LParen)).saturating_sub(usize::from(*token == Token::RParen));
        if depth > MAX_NESTING {
            return Err(Refusal::TooLarge(MAX_NESTING, "levels of parentheses"));
        }
    }
    Ok(())
}

fn describe(table: &str, options: Option<&ShowStatementOptions>) -> Result<Rows, Refusal> {
    let type_name = |kind| match kind {
        Kind::Integer => "bigint",
        Kind::Real => "double",
        Kind::Text => "text",
    };
    let columns = Table::named(table)?.columns.iter().map(|&(name, kind)| vec![name, type_name(kind)]);
    list(&["Field", "Type"], columns, options)
}

/// The result of a `SHOW`, whose `LIKE` applies to the first column.
fn list<'a>(
    headings: &[&str],
    rows: impl IntoIterator<Item = Vec<&'a str>>,
    options: Option<&ShowStatementOptions>,
) -> Result<Rows, Refusal> {
    use ShowStatementFilterPosition::{Infix, Suffix};
    let pattern = match options.and_then(|options| options.filter_position.as_ref()) {
        None => "%",
        Some(Infix(ShowStatementFilter::Like(pattern)) | Suffix(ShowStatementFilter::Like(pattern))) => pattern,
        Some(_) => return Err(Refusal::unsupported("SHOW with WHERE")),
    };
    let rows = rows.into_iter().filter(|row| is_like(row[0], pattern));
    Ok(Rows {
        columns: headings.iter().map(|heading| ((*heading).to_owned(), Kind::Text)).collect(),
        rows: rows.map(|row| row.into_iter().map(Value::from).collect()).collect(),
    })
}
