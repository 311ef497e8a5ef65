//! The imports that open a program. Nothing that the program does can bear on how they go.

use ruff_python_ast::{Expr, Stmt};

use crate::analysis::library::is_standard;

/// See [`Program::opening_imports`](crate::analysis::Program::opening_imports).
pub(super) fn imports(body: &[Stmt]) -> Vec<String> {
    let (mut names, mut matplotlib) = (Vec::new(), None);
    for statement in body {
        match statement {
            Stmt::Import(import) => {
                for alias in import.names.iter().filter(|alias| !is_standard(&alias.name)) {
                    names.push(alias.name.to_string());
                    if alias.name.as_str() == "matplotlib" {
                        matplotlib = Some(alias.asname.as_ref().unwrap_or(&alias.name).as_str());
                    }
                }
            }
            Stmt::ImportFrom(import) => {
                match import.module.as_ref().filter(|_| import.level == 0) {
                    Some(module) if is_standard(module) => {}
                    Some(module) => names.extend(
                        import.names.iter().map(|alias| format!("{module}.{}", alias.name)),
                    ),
                    None => break,
                }
            }
            Stmt::Expr(line) if line.value.is_string_literal_expr() => {}
            Stmt::Expr(line) if matplotlib.is_some() && user_of_agg(&line.value) == matplotlib => {}
            _ => break,
        }
    }
    names
}

/// The `name` of `name.use("Agg")`, which does the same before `pyplot`'s import as after it.
fn user_of_agg(expression: &Expr) -> Option<&str> {
    let call = expression.as_call_expr()?;
    let method = call.func.as_attribute_expr().filter(|it| it.attr.as_str() == "use")?;
    let [Expr::StringLiteral(backend)] = &*call.arguments.args else { return None };
    let is_agg = backend.value.to_str().eq_ignore_ascii_case("agg");
    let name = method.value.as_name_expr()?.id.as_str();
    (is_agg && call.arguments.keywords.is_empty()).then_some(name)
}
