//! Turns rules into classic BPF. A library would not do: these filters give each call an error of
//! its own, and hold the worker's process id, which is only known after the fork.

/// Stands for the worker's own id; the shim replaces it.
pub const OWN_PID: u32 = 0x7A7A_7A7A;

#[cfg(target_arch = "x86_64")]
pub const ARCHITECTURE: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
pub const ARCHITECTURE: u32 = 0xC000_00B7;

/// Calls past this one were unknown when the table was made. They get "not implemented", on which
/// a C library falls back to an older call.
const LAST_KNOWN_CALL: u32 = 450;

pub const LOAD: u16 = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
pub const AND: u16 = (libc::BPF_ALU | libc::BPF_AND | libc::BPF_K) as u16;
pub const IF_EQUAL: u16 = (libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K) as u16;
pub const IF_ABOVE: u16 = (libc::BPF_JMP | libc::BPF_JGT | libc::BPF_K) as u16;
const RETURN: u16 = (libc::BPF_RET | libc::BPF_K) as u16;

/// Offsets in the kernel's `seccomp_data`.
const CALL_AT: u32 = 0;
const ARCHITECTURE_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;

/// What happens to a call. A refused one returns an error number; it does not kill.
#[derive(Clone, Copy)]
pub enum Rule {
    Allow,
    Refuse(i32),
    /// Allowed if every check holds.
    Only(&'static [Check], i32),
    /// Held up until the runner has heard of it.
    Report,
    /// Allowed if every check holds, and else reported.
    ReportUnless(&'static [Check]),
}

/// Whether some bits of an argument are among `values`.
#[derive(Clone, Copy)]
pub struct Check {
    /// Each argument is two 32-bit words, the low one first.
    pub word: usize,
    pub mask: u32,
    pub values: &'static [u32],
    pub wanted: bool,
}

/// The argument, which the kernel takes as 32 bits, is one of `values`.
pub const fn one_of(argument: usize, values: &'static [u32]) -> Check {
    bits(argument, u32::MAX, values)
}

/// The masked argument is one of `values`.
pub const fn bits(argument: usize, mask: u32, values: &'static [u32]) -> Check {
    Check { word: argument * 2, mask, values, wanted: true }
}

impl Check {
    pub const fn negated(self) -> Self {
        Self { wanted: false, ..self }
    }

    /// The same check of a pointer's upper half.
    pub const fn upper_half(self) -> Self {
        Self { word: self.word + 1, ..self }
    }
}

/// Operation, jump if true, jump if false, constant.
type Instruction = (u16, u8, u8, u32);

const ALLOW: Instruction = (RETURN, 0, 0, libc::SECCOMP_RET_ALLOW);
const REPORT: Instruction = (RETURN, 0, 0, libc::SECCOMP_RET_USER_NOTIF);

pub fn compile(rules: impl Iterator<Item = (libc::c_long, Rule)>, otherwise: Rule) -> Vec<u8> {
    let mut program = vec![
        (LOAD, 0, 0, ARCHITECTURE_AT),
        (IF_EQUAL, 0, 2, ARCHITECTURE),
        (LOAD, 0, 0, CALL_AT),
        (IF_ABOVE, 0, 1, LAST_KNOWN_CALL),
        refuse(libc::ENOSYS),
    ];
    for (call, rule) in rules {
        let body = body(rule);
        program.push((IF_EQUAL, 0, distance(body.len()), call as u32));
        program.extend(body);
    }
    program.extend(body(otherwise));
    let bytes = |(code, yes, no, constant): Instruction| {
        [&code.to_ne_bytes()[..], &[yes, no], &constant.to_ne_bytes()].concat()
    };
    program.into_iter().flat_map(bytes).collect()
}

/// Instructions that return on every path.
fn body(rule: Rule) -> Vec<Instruction> {
    let (checks, otherwise) = match rule {
        Rule::Allow => return vec![ALLOW],
        Rule::Refuse(error) => return vec![refuse(error)],
        Rule::Report => return vec![REPORT],
        Rule::Only(checks, error) => (checks, refuse(error)),
        Rule::ReportUnless(checks) => (checks, REPORT),
    };
    let mut body = Vec::new();
    for check in checks {
        body.push((LOAD, 0, 0, ARGUMENTS_AT + 4 * check.word as u32));
        if check.mask != u32::MAX {
            body.push((AND, 0, 0, check.mask));
        }
        // The comparisons are followed by `otherwise`, and then by the next check.
        for (later, &value) in check.values.iter().enumerate().rev() {
            body.push(match check.wanted {
                true => (IF_EQUAL, distance(later + 1), 0, value),
                false => (IF_EQUAL, distance(later), u8::from(later == 0), value),
            });
        }
        body.push(otherwise);
    }
    body.push(ALLOW);
    body
}

fn refuse(error: i32) -> Instruction {
    (RETURN, 0, 0, libc::SECCOMP_RET_ERRNO | error as u32)
}

fn distance(instructions: usize) -> u8 {
    instructions.try_into().expect("a rule is short enough to jump over")
}
