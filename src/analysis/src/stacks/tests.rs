use super::*;

fn python(files: &[&str]) -> Stack {
    let frame = |(index, file): (usize, &&str)| PythonFrame {
        file: (*file).to_owned(),
        line: index as u32 + 1,
        function: "f".to_owned(),
    };
    Stack { python: files.iter().enumerate().map(frame).collect(), ..Stack::default() }
}

fn native(objects: &[&str]) -> Stack {
    let frame = |object: &&str| NativeFrame {
        object: (*object).to_owned(),
        build_id: Some("00ff".to_owned()),
        address: 0x1234,
    };
    Stack { native: objects.iter().map(frame).collect(), ..Stack::default() }
}

fn call_site(stack: &Stack) -> Option<String> {
    Symbolizer::default().call_site(stack)
}

#[test]
fn the_users_python_wins_over_installed_code() {
    let installed = [
        "/venv/lib/python3.12/site-packages/torch/nn/__init__.py",
        "/usr/lib/python3.12/contextlib.py",
        "<frozen runpy>",
    ];
    assert_eq!(call_site(&python(&installed)).unwrap(), "nn/__init__.py:1 in f");
    let mixed = [&installed[..], &["/srv/model.py", "/srv/train.py"]].concat();
    assert_eq!(call_site(&python(&mixed)).unwrap(), "model.py:4 in f");
}

#[test]
fn cuda_libraries_are_never_the_call_site() {
    let cuda = ["/none/libcuda.so.580.1", "/none/libcudart-1a2b.so.12"];
    assert_eq!(call_site(&native(&cuda)), None);
    let with_caller = native(&[cuda[0], cuda[1], "/none/app"]);
    assert_eq!(call_site(&with_caller).unwrap(), "app+0x1234");
}

#[test]
fn a_frame_that_cannot_be_named_says_why() {
    let own = std::env::current_exe().unwrap();
    let own = own.to_str().unwrap();
    let mut stack = native(&["", "/none/app", "/", own]);
    stack.python_missing = Some("a reason".to_owned());
    assert_eq!(
        Symbolizer::default().lines(&stack),
        [
            "(no Python frames: a reason)",
            "0x1234 (code in no file)",
            "/none/app+0x1234 (the file is not here)",
            "/+0x1234 (the file cannot be read as a binary)",
            &format!("{own}+0x1234 (the file is not the build that ran)"),
        ]
    );
}
