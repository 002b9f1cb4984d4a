upstreams:
  main: {base_url: "http://127.0.0.1:8080/v1", provider: local}   # llama.cpp
evaluation:
  judge: {local: default}
  evaluators: [relevancy, fact_check, citations]
