//! Finds an expression's mistakes when the policy loads, and what evaluating it will need.

use cel::common::ast::{CallExpr, Expr, IdedExpr, LiteralValue, operators};
use cel::{Env, parser::PrattParser};

use crate::packed::{operands, pack};
use crate::scope::{Expression, Variable};
use crate::values::FACT_FIELDS;

/// Evaluation recurses, on a small stack.
const MAX_DEPTH: usize = 48;

/// Adds the tools that the expression names to `tools`. An error begins with the mistake's place.
pub fn compile(
    source: &str,
    variables: &[Variable],
    library: &Env,
    tools: &mut Vec<String>,
) -> Result<(Expression, IdedExpr), String> {
    let parser = PrattParser::new().enable_optional_syntax(true);
    let tree = parser.max_recursion_depth(MAX_DEPTH as u16).parse(source).map_err(|all| {
        let first = &all.errors[0];
        format!("{}: {}", place(first.pos.0 as usize, first.pos.1 as usize), first.msg)
    })?;
    let found = Expression::default();
    let mut checker = Checker { variables, library, tools, bound: Vec::new(), found };
    checker.check(&tree, 0).map_err(|(word, why)| format!("{}: {why}", place_of(word, source)))?;
    let packed = pack(&tree, Vec::new()).ok_or("column 1: a rule cannot make a message")?;
    Ok((Expression { packed: packed.leak(), ..checker.found }, tree))
}

fn place(line: usize, column: usize) -> String {
    if line > 1 { format!("line {line}, column {column}") } else { format!("column {column}") }
}

/// The parser keeps no places, so this is where the word first stands on its own.
fn place_of(word: &str, source: &str) -> String {
    let is_letter = |c: char| c.is_alphanumeric() || c == '_';
    let mut starts = source.match_indices(word).map(|(start, _)| start);
    let alone = |&at: &usize| {
        !source[..at].ends_with(is_letter) && !source[at + word.len()..].starts_with(is_letter)
    };
    let before = &source[..starts.find(alone).unwrap_or(0)];
    let last_line = before.rsplit('\n').next().unwrap_or_default();
    place(before.split('\n').count(), last_line.chars().count() + 1)
}

/// The word at fault, and what is wrong.
type Checked<'a> = Result<(), (&'a str, String)>;

struct Checker<'a> {
    variables: &'a [Variable],
    library: &'a Env,
    tools: &'a mut Vec<String>,
    /// The variables of the loops around the node that is being checked.
    bound: Vec<String>,
    found: Expression,
}

impl Checker<'_> {
    fn check<'t>(&mut self, tree: &'t IdedExpr, depth: usize) -> Checked<'t> {
        if depth > MAX_DEPTH {
            return Err(("", format!("it nests more than {MAX_DEPTH} levels deep")));
        }
        let (mut inner, outer) = (operands(tree), self.bound.len());
        match &tree.expr {
            Expr::Ident(name) => self.name(name)?,
            Expr::Select(select)
                if self.is(&select.operand, Variable::Fact)
                    && !FACT_FIELDS.contains(&&*select.field) =>
            {
                let (field, all) = (&select.field, FACT_FIELDS.join(", "));
                return Err((field, format!("a fact has no `{field}`; it has {all}")));
            }
            Expr::Call(call) => {
                self.function(call)?;
                self.names_of_tools(call)?;
                if call.func_name == operators::IN && self.is(&call.args[1], Variable::Earlier) {
                    // Membership needs each tool once, however many calls there were.
                    self.found.add(Variable::EarlierOnce);
                    inner.pop();
                }
            }
            Expr::Comprehension(each) => {
                self.check(inner.remove(0), depth + 1)?;
                self.bound.extend([each.iter_var.clone(), each.accu_var.clone()]);
            }
            _ => {}
        }
        inner.into_iter().try_for_each(|operand| self.check(operand, depth + 1))?;
        self.bound.truncate(outer);
        Ok(())
    }

    fn variable(&self, name: &str) -> Option<Variable> {
        let known = self.variables.iter().copied().find(|known| known.name() == name);
        known.filter(|_| !self.bound.iter().any(|bound| bound == name))
    }

    fn is(&self, tree: &IdedExpr, variable: Variable) -> bool {
        matches!(&tree.expr, Expr::Ident(name) if self.variable(name) == Some(variable))
    }

    fn name<'t>(&mut self, name: &'t str) -> Checked<'t> {
        if let Some(variable) = self.variable(name) {
            self.found.add(variable);
        } else if self.bound.iter().any(|bound| bound == name) {
        } else if self.library.types().find_type(name).is_some() {
            self.found.needs_library = true;
        } else {
            let all: Vec<_> = self.variables.iter().map(|known| known.name()).collect();
            return Err((name, format!("`{name}` is unknown; this rule sees {}", all.join(", "))));
        }
        Ok(())
    }

    fn function<'t>(&mut self, call: &'t CallExpr) -> Checked<'t> {
        let name = &*call.func_name;
        if !name.starts_with(char::is_alphabetic) {
            return Ok(());
        }
        let Some(function) = self.library.function(name) else {
            return Err((name, format!("there is no function `{name}`")));
        };
        let (is_member, count) = (call.target.is_some(), call.args.len());
        let fits = function.overloads().any(|form| {
            form.is_member_function() == is_member
                && form.arg_types().len() == count + usize::from(is_member)
        });
        if !fits {
            let how = if is_member { "after a dot" } else { "on its own" };
            return Err((
                name,
                format!("`{name}` cannot be called {how} with {count} argument(s)"),
            ));
        }
        if let ("matches", Some(pattern)) = (name, call.args.last().and_then(text)) {
            let compiled = regex_lite::Regex::new(pattern);
            compiled.map_err(|error| (name, format!("its pattern is wrong: {error}")))?;
        }
        self.found.needs_library = true;
        Ok(())
    }

    fn names_of_tools<'t>(&mut self, call: &'t CallExpr) -> Checked<'t> {
        let [left, right] = &call.args[..] else { return Ok(()) };
        let named = match &*call.func_name {
            operators::EQUALS | operators::NOT_EQUALS if self.is(right, Variable::Tool) => left,
            operators::EQUALS | operators::NOT_EQUALS | operators::IN
                if self.is(left, Variable::Tool) =>
            {
                right
            }
            operators::IN if self.is(right, Variable::Earlier) => left,
            operators::IN
                if operands(right).first().is_some_and(|of| self.is(of, Variable::Origin)) =>
            {
                return text(left).map_or(Ok(()), |origin| self.origin(origin));
            }
            _ => return Ok(()),
        };
        self.tools.extend(texts(named).into_iter().flatten().map(String::from));
        Ok(())
    }

    fn origin<'t>(&mut self, origin: &'t str) -> Checked<'t> {
        self.tools.extend(origin.strip_prefix("tool:").map(String::from));
        match origin.starts_with("tool:") || ["code", "input", "computed"].contains(&origin) {
            true => Ok(()),
            false => Err((origin, "an origin is code, input, tool:NAME or computed".into())),
        }
    }
}

fn text(tree: &IdedExpr) -> Option<&str> {
    match &tree.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

/// A string, or a list of nothing but strings.
fn texts(tree: &IdedExpr) -> Option<Vec<&str>> {
    match &tree.expr {
        Expr::List(list) => list.elements.iter().map(text).collect(),
        _ => Some(vec![text(tree)?]),
    }
}

/// False if it plainly gives something other than true or false.
pub fn may_be_condition(tree: &IdedExpr) -> bool {
    use operators::{ADD, DIVIDE, MODULO, MULTIPLY, NEGATE, SUBSTRACT};
    match &tree.expr {
        Expr::Literal(literal) => matches!(literal, LiteralValue::Boolean(_)),
        Expr::Call(call) => {
            ![ADD, SUBSTRACT, MULTIPLY, DIVIDE, MODULO, NEGATE].contains(&&*call.func_name)
        }
        Expr::Ident(_) | Expr::List(_) | Expr::Map(_) => false,
        _ => true,
    }
}

/// The tools outside which a condition is false. In CEL, `false && x` is false whatever `x` does.
pub fn only_tools(tree: &IdedExpr) -> Option<Vec<&str>> {
    let Expr::Call(call) = &tree.expr else { return None };
    let [left, right] = &call.args[..] else { return None };
    let is_tool = |tree: &IdedExpr| matches!(&tree.expr, Expr::Ident(name) if name == "tool");
    match &*call.func_name {
        operators::LOGICAL_AND => only_tools(left).or_else(|| only_tools(right)),
        operators::LOGICAL_OR => Some([only_tools(left)?, only_tools(right)?].concat()),
        operators::EQUALS if is_tool(left) => Some(vec![text(right)?]),
        operators::EQUALS if is_tool(right) => Some(vec![text(left)?]),
        operators::IN if is_tool(left) && text(right).is_none() => texts(right),
        _ => None,
    }
}
