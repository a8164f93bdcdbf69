const domNode = document.getElementById("reference");
SwaggerUIBundle({ url: domNode.dataset.document, domNode, validatorUrl: null });
